//! Steps, in the protocol's words.

use crate::contract::{Contract, ObjectKind};
use crate::program::{Action, Declaration, Exit, Foreign, Name, Object, Place, Target};
use crate::subject::process::protocol::{Request, Verb};

fn text(name: Name) -> Option<String> {
    Some(name.to_string())
}

/// `None` for a step that the protocol has no word for. The thread is left for the caller.
pub(super) fn request(action: &Action, contract: &Contract) -> Option<Request> {
    let mut request = Request::default();
    let it = &mut request;
    it.verb = match *action {
        Action::Init(gpu) => {
            it.device = Some(gpu.0);
            Verb::Init
        }
        Action::Use(target) => aim(it, target, contract).map(|()| Verb::Use)?,
        Action::With(target) => aim(it, target, contract).map(|()| Verb::With)?,
        Action::Push(target) => aim(it, target, contract).map(|()| Verb::Push)?,
        Action::End(exit) => {
            it.by = Some(String::from(match exit {
                Exit::Normal => "return",
                Exit::Error => "error",
                Exit::Panic => "panic",
            }));
            Verb::End
        }
        Action::Pop => Verb::Pop,
        Action::Make(made) => make(it, made, contract)?,
        Action::Drop(name) => {
            it.name = text(name);
            Verb::Drop
        }
        Action::Start(thread) => {
            it.started = Some(thread.0);
            Verb::Start
        }
        Action::Exit => Verb::Exit,
        Action::Work(stream) => {
            it.stream = stream.and_then(text);
            Verb::Work
        }
        Action::Routing(_) => return None,
        Action::Look => Verb::Look,
        Action::Count => Verb::Count,
        Action::Collect(owner) => {
            it.owner = Some(owner.0);
            Verb::Collect
        }
        Action::Foreign(Foreign::Visible(count)) => {
            it.count = Some(count);
            Verb::ForeignVisible
        }
        Action::Call {
            operation,
            ref arguments,
            result,
        } => {
            it.operation = text(operation);
            it.arguments = Some(arguments.iter().map(Name::to_string).collect());
            it.name = result.and_then(text);
            Verb::Call
        }
        Action::Foreign(Foreign::Set(place)) => {
            locate(it, place, contract);
            Verb::ForeignSet
        }
        Action::Foreign(Foreign::Push(place)) => {
            locate(it, place, contract);
            Verb::ForeignPush
        }
        Action::Foreign(Foreign::Pop) => Verb::ForeignPop,
        Action::Foreign(Foreign::Release(gpu)) => {
            it.device = Some(gpu.0);
            Verb::ForeignRelease
        }
    };
    Some(request)
}

fn make(request: &mut Request, made: Declaration, contract: &Contract) -> Option<Verb> {
    request.name = text(made.name);
    match made.object {
        Object::Scope(target) => aim(request, target, contract).map(|()| Verb::MakeScope),
        Object::Context(gpu) => {
            request.device = Some(gpu.0);
            request.green = made.green.then_some(true);
            made.foreign.then_some(Verb::MakeForeignContext)
        }
        Object::Stream {
            place,
            priority,
            blocking,
        } => {
            locate(request, place, contract);
            if !made.foreign {
                return Some(Verb::MakeStream);
            }
            (request.priority, request.blocking) = (Some(priority), Some(blocking));
            Some(Verb::MakeForeignStream)
        }
    }
}

fn locate(request: &mut Request, place: Place, contract: &Contract) {
    request.device = Some(contract.context_at(place, true).gpu().0);
    if let Place::Context(name) = place {
        request.context = text(name);
    }
}

fn aim(request: &mut Request, target: Target, contract: &Contract) -> Option<()> {
    match target {
        Target::Device(gpu) => request.device = Some(gpu.0),
        Target::Legacy(Place::Device(gpu)) => request.default = Some(gpu.0),
        Target::PerThread(Place::Device(gpu)) => request.per_thread = Some(gpu.0),
        Target::Named(name) => match contract.object(name)?.kind {
            ObjectKind::Stream(_) => request.stream = text(name),
            ObjectKind::Scope(_) => request.scope = text(name),
            _ => return None,
        },
        Target::Legacy(_) | Target::PerThread(_) => return None,
    }
    Some(())
}
