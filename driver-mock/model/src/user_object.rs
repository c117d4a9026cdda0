//! User objects: a program's own data, kept alive by the graphs that need it. All from the docs.

use std::collections::BTreeMap;

use crate::queue::Work;
use crate::{Graph, GraphExec, HostFunction, Model, Result, Status, UserObject, require};

/// Who holds a reference.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Owner {
    Program,
    Graph(Graph),
    Executable(GraphExec),
}

pub(crate) struct UserObjectState {
    destructor: HostFunction,
    references: BTreeMap<Owner, u64>,
}

impl Model {
    /// `cuUserObjectCreate`.
    pub fn user_object_create(
        &mut self,
        destructor: HostFunction,
        count: u32,
        flags: u32,
    ) -> Result<UserObject> {
        const NO_DESTRUCTOR_SYNC: u32 = 1;
        require(
            count > 0 && flags == NO_DESTRUCTOR_SYNC,
            Status::INVALID_VALUE,
        )?;
        self.ready()?;
        Ok(self.user_objects.insert(UserObjectState {
            destructor,
            references: [(Owner::Program, count.into())].into(),
        }))
    }

    /// `cuUserObjectRetain`.
    pub fn user_object_retain(&mut self, object: UserObject, count: u32) -> Result<()> {
        self.move_references(object, count, None, Some(Owner::Program))
    }

    /// `cuUserObjectRelease`.
    pub fn user_object_release(&mut self, object: UserObject, count: u32) -> Result<()> {
        self.move_references(object, count, Some(Owner::Program), None)
    }

    /// `cuGraphRetainUserObject`. The only flag moves the program's references instead of making
    /// new ones.
    pub fn graph_retain_user_object(
        &mut self,
        graph: Graph,
        object: UserObject,
        count: u32,
        flags: u32,
    ) -> Result<()> {
        require(flags <= 1, Status::INVALID_VALUE)?;
        self.graph(graph)?;
        let from = (flags == 1).then_some(Owner::Program);
        self.move_references(object, count, from, Some(Owner::Graph(graph)))
    }

    /// `cuGraphReleaseUserObject`.
    pub fn graph_release_user_object(
        &mut self,
        graph: Graph,
        object: UserObject,
        count: u32,
    ) -> Result<()> {
        self.graph(graph)?;
        self.move_references(object, count, Some(Owner::Graph(graph)), None)
    }

    /// Takes references from one owner, gives them to another, or both.
    fn move_references(
        &mut self,
        object: UserObject,
        count: u32,
        from: Option<Owner>,
        to: Option<Owner>,
    ) -> Result<()> {
        self.ready()?;
        let state = self.user_objects.get_mut(object).filter(|_| count > 0);
        let references = &mut state.ok_or(Status::INVALID_VALUE)?.references;
        if let Some(from) = from {
            let left = references
                .get(&from)
                .and_then(|it| it.checked_sub(count.into()));
            references.insert(from, left.ok_or(Status::INVALID_VALUE)?);
        }
        if let Some(to) = to {
            *references.entry(to).or_default() += u64::from(count);
        }
        references.retain(|_, count| *count > 0);
        self.destroy_if_unreferenced(object);
        Ok(())
    }

    /// The destructor runs on a thread of the driver's, once no work can still need the data.
    fn destroy_if_unreferenced(&mut self, object: UserObject) {
        if self.user_objects[object].references.is_empty()
            && let Some(state) = self.user_objects.remove(object)
        {
            self.schedule_aside(Work::Destructor(state.destructor), &self.unfinished_work());
        }
    }

    fn user_objects_of(&self, owner: Owner) -> Vec<UserObject> {
        let owned = self
            .user_objects
            .iter()
            .filter(|(_, it)| it.references.contains_key(&owner));
        let mut owned: Vec<_> = owned.map(|(object, _)| object).collect();
        owned.sort_unstable();
        owned
    }

    /// An executable or a clone holds what its graph held when it was made.
    pub(crate) fn inherit_user_objects(&mut self, heir: Owner, graph: Graph) {
        for object in self.user_objects_of(Owner::Graph(graph)) {
            self.user_objects[object].references.insert(heir, 1);
        }
    }

    /// For a graph or an executable that is gone.
    pub(crate) fn release_user_objects(&mut self, owner: Owner) {
        for object in self.user_objects_of(owner) {
            self.user_objects[object].references.remove(&owner);
            self.destroy_if_unreferenced(object);
        }
    }
}
