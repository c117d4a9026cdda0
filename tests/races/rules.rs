//! One small case for each rule that generated programs do not reach, with its fixed twin.

use driver_mock::check::Violation;
use driver_mock::{
    CaptureMode, Config, Context, Device, Fill, HostFunction, Launch, Model, Place, Result,
    SimulatedMemory, Status, Stream, ThreadId, Transfer,
};

pub const T: ThreadId = ThreadId(1);
pub const SIZE: u64 = 256;
const PTX: &str = include_str!("copy.ptx");

/// Two devices, and on the first a context, two non-blocking streams and a buffer.
pub struct Setup {
    pub model: Model,
    pub context: Context,
    pub a: Stream,
    pub b: Stream,
    pub buffer: u64,
}

pub fn setup() -> Result<Setup> {
    let mut model = Model::new(
        Config::with_devices(2),
        Box::new(SimulatedMemory::default()),
    );
    model.init(0)?;
    let context = model.context_create(T, Device(0), 0)?;
    let (a, b) = (
        model.stream_create(T, Stream::NON_BLOCKING, 0)?,
        model.stream_create(T, Stream::NON_BLOCKING, 0)?,
    );
    let buffer = model.alloc(T, SIZE)?;
    Ok(Setup {
        model,
        context,
        a,
        b,
        buffer,
    })
}

pub fn fill(model: &mut Model, address: u64, stream: Stream) -> Result<()> {
    model.fill_async(T, Fill::u8(address, 1, SIZE), stream)?;
    model.run_tasks();
    Ok(())
}

pub fn copy(model: &mut Model, to: u64, from: u64, size: u64, stream: Stream) -> Result<()> {
    let copy = Transfer::new(Place::any(to), Place::any(from), size);
    drop(model.copy_async(T, copy, stream)?);
    model.run_tasks();
    Ok(())
}

/// Runs the host functions, and the work that they hold up.
pub fn run_deferred(model: &mut Model) {
    while let Some((op, task)) = model.next_deferred_task() {
        task.run();
        model.finish(op);
    }
}

fn launch_copy(model: &mut Model, to: u64, from: u64, stream: Stream) -> Result<()> {
    let library = model.library_load(Some(PTX))?;
    let mut launch = Launch::new(model.module_function(library, "copy")?);
    launch.parameters = [to.to_ne_bytes(), from.to_ne_bytes()].concat();
    model.launch(T, stream, launch)
}

/// The violations so far, in a few words each. On the way, each must survive being written down.
pub fn found(model: &mut Model) -> Vec<String> {
    let describe = |violation: Violation| {
        let json = serde_json::to_string(&violation).unwrap();
        assert_eq!(serde_json::from_str::<Violation>(&json).unwrap(), violation);
        match violation {
            Violation::Race(race) => {
                let doubt = if race.is_certain() { "" } else { "?" };
                format!(
                    "{:?} then {:?}{doubt} at {:?}",
                    race.first.action, race.second.action, race.bytes
                )
            }
            Violation::Misuse(misuse) => format!("{:?}: {}", misuse.kind, misuse.summary),
        }
    };
    model.take_violations().into_iter().map(describe).collect()
}

pub const NOTHING: [&str; 0] = [];

#[test]
fn ptx_gives_possible_races_but_not_between_readers() -> Result<()> {
    let Setup {
        mut model,
        a,
        b,
        buffer,
        ..
    } = setup()?;
    let (x, y) = (model.alloc(T, SIZE)?, model.alloc(T, SIZE)?);
    launch_copy(&mut model, x, buffer, a)?;
    launch_copy(&mut model, y, buffer, b)?;
    assert_eq!(found(&mut model), NOTHING);
    launch_copy(&mut model, y, x + 16, b)?;
    assert_eq!(found(&mut model), ["Write then Read? at 16..256"]);
    assert_eq!(model.kernel_counts().inferred, 3);
    Ok(())
}

#[test]
fn a_possible_write_does_not_hide_a_certain_one() -> Result<()> {
    let Setup {
        mut model,
        a,
        b,
        buffer,
        ..
    } = setup()?;
    fill(&mut model, buffer, a)?;
    launch_copy(&mut model, buffer, 0, a)?;
    fill(&mut model, buffer, b)?;
    assert_eq!(
        found(&mut model),
        ["Write then Write at 0..256", "Write then Write? at 0..256"]
    );
    Ok(())
}

#[test]
fn a_flood_of_possible_races_does_not_crowd_out_a_certain_one() -> Result<()> {
    let Setup {
        mut model,
        a,
        b,
        buffer,
        ..
    } = setup()?;
    let other = model.alloc(T, SIZE)?;
    for _ in 0..2100 {
        launch_copy(&mut model, other, 0, a)?;
        launch_copy(&mut model, other, 0, b)?;
    }
    fill(&mut model, buffer, a)?;
    fill(&mut model, buffer, b)?;
    assert_eq!(
        found(&mut model).last().unwrap(),
        "Write then Write at 0..256"
    );
    Ok(())
}

#[test]
fn a_pool_may_reuse_memory_only_after_its_last_user() -> Result<()> {
    let Setup {
        mut model,
        a,
        b,
        buffer,
        ..
    } = setup()?;
    fill(&mut model, buffer, a)?;
    model.declare_reuse(T, buffer, 64, a)?;
    assert_eq!(found(&mut model), NOTHING);
    model.declare_reuse(T, buffer, 64, b)?;
    assert_eq!(found(&mut model), ["Write then Reuse at 0..64"]);
    Ok(())
}

#[test]
fn pinned_memory_changed_under_a_copy_is_noticed_at_the_wait() -> Result<()> {
    for size in [1, 300, 65_536] {
        for (changed, wait_first, expected) in [
            (0, false, 1),
            (size - 1, false, 1),
            (size, false, 0),
            (0, true, 0),
        ] {
            let Setup { mut model, a, .. } = setup()?;
            let (pinned, buffer) = (model.alloc_pinned(T, size + 1, 0)?, model.alloc(T, size)?);
            copy(&mut model, buffer, pinned, size, a)?;
            if wait_first {
                model.stream_query(T, a)?;
            }
            model.poke(pinned + changed, &[7]);
            model.stream_query(T, a)?;
            assert_eq!(
                found(&mut model),
                vec![format!("Read then Change at 0..{size}"); expected]
            );
        }
    }
    Ok(())
}

/// On an H100, these copies got stale bytes when the legacy stream was held up, and the others not.
#[test]
fn a_small_copy_from_pinned_memory_outruns_the_legacy_stream() -> Result<()> {
    for (size, stream_is_busy, expected) in [
        (1, false, 1),
        (24_576, false, 1),
        (24_577, false, 0),
        (1, true, 0),
    ] {
        let Setup {
            mut model, buffer, ..
        } = setup()?;
        let blocking = model.stream_create(T, 0, 0)?;
        let (pinned, large) = (model.alloc_pinned(T, size, 0)?, model.alloc(T, size)?);
        copy(&mut model, pinned, large, size, Stream::LEGACY)?;
        if stream_is_busy {
            fill(&mut model, buffer, blocking)?;
        }
        copy(&mut model, large, pinned, size, blocking)?;
        assert_eq!(
            found(&mut model),
            vec![format!("Write then ReadEarly at 0..{size}"); expected]
        );
    }
    Ok(())
}

#[test]
fn later_work_of_the_stream_may_change_pinned_memory() -> Result<()> {
    let Setup {
        mut model,
        a,
        buffer,
        ..
    } = setup()?;
    let pinned = model.alloc_pinned(T, SIZE, 0)?;
    copy(&mut model, buffer, pinned, SIZE, a)?;
    fill(&mut model, buffer, a)?;
    copy(&mut model, pinned, buffer, SIZE, a)?;
    model.launch_host_function(T, a, HostFunction::new(|| ()))?;
    copy(&mut model, buffer, pinned, SIZE, a)?;
    let (function, _) = model.next_deferred_task().unwrap();
    model.poke(pinned, &[9]);
    model.finish(function);
    run_deferred(&mut model);
    model.stream_query(T, a)?;
    assert_eq!(found(&mut model), NOTHING);
    Ok(())
}

#[test]
fn a_copy_that_was_held_up_is_watched_once_it_has_run() -> Result<()> {
    let Setup {
        mut model,
        a,
        buffer,
        ..
    } = setup()?;
    let pinned = model.alloc_pinned(T, SIZE, 0)?;
    model.launch_host_function(T, a, HostFunction::new(|| ()))?;
    copy(&mut model, buffer, pinned, SIZE, a)?;
    run_deferred(&mut model);
    model.poke(pinned, &[9]);
    model.stream_query(T, a)?;
    assert_eq!(found(&mut model), ["Read then Change at 0..256"]);
    Ok(())
}

#[test]
fn a_host_function_may_tell_the_host_of_earlier_work_only() -> Result<()> {
    let Setup {
        mut model,
        a,
        b,
        buffer,
        ..
    } = setup()?;
    fill(&mut model, buffer, a)?;
    model.launch_host_function(T, a, HostFunction::new(|| ()))?;
    fill(&mut model, buffer, b)?;
    assert_eq!(found(&mut model), ["Write then Write? at 0..256"]);
    fill(&mut model, buffer, a)?;
    assert_eq!(model.stream_query(T, a), Err(Status::NOT_READY));
    model.stream_query(T, b)?;
    fill(&mut model, buffer, b)?;
    assert_eq!(found(&mut model).len(), 2, "a failed query orders nothing");
    Ok(())
}

#[test]
fn elapsed_time_and_a_free_are_waits() -> Result<()> {
    let Setup {
        mut model,
        a,
        b,
        buffer,
        ..
    } = setup()?;
    let (event, spare) = (model.event_create(T, 0)?, model.alloc(T, SIZE)?);
    fill(&mut model, buffer, a)?;
    model.event_record(T, event, a)?;
    model.event_elapsed(event, event)?;
    fill(&mut model, buffer, b)?;
    drop(model.free(T, spare)?);
    fill(&mut model, buffer, a)?;
    assert_eq!(found(&mut model), NOTHING);
    Ok(())
}

#[test]
fn only_a_synchronous_copy_between_devices_is_a_barrier() -> Result<()> {
    for synchronous in [true, false] {
        let Setup {
            mut model,
            a,
            buffer,
            ..
        } = setup()?;
        model.context_create(T, Device(1), 0)?;
        let far = model.alloc(T, SIZE)?;
        fill(&mut model, buffer, a)?;
        let transfer = Transfer::new(Place::device(far), Place::device(buffer), SIZE);
        let copy = if synchronous {
            Model::copy
        } else {
            Model::copy_async
        };
        drop(copy(&mut model, T, transfer, Stream::NULL)?);
        fill(&mut model, buffer, a)?;
        assert_eq!(found(&mut model).len(), if synchronous { 0 } else { 2 });
    }
    Ok(())
}

#[test]
fn launches_of_one_graph_follow_each_other_and_keep_its_pointers() -> Result<()> {
    let Setup {
        mut model,
        a,
        b,
        buffer,
        ..
    } = setup()?;
    model.capture_begin(T, a, CaptureMode::Global)?;
    let scratch = model.alloc_async(T, SIZE, None, a)?;
    copy(&mut model, scratch, buffer, SIZE, a)?;
    model.free_async(T, scratch, a)?;
    let graph = model.capture_end(T, a)?;
    let executable = model.graph_instantiate(T, graph)?;
    model.graph_launch(T, executable, a)?;
    model.graph_launch(T, executable, b)?;
    drop(model.free(T, buffer)?);
    assert_eq!(found(&mut model), NOTHING);
    model.graph_launch(T, executable, a)?;
    assert_eq!(
        found(&mut model),
        ["UseAfterFree: a call uses device allocation 1 on gpu0 after it was freed"]
    );
    Ok(())
}

#[test]
fn many_small_accesses_are_forgotten_oldest_first() -> Result<()> {
    let Setup {
        mut model, a, b, ..
    } = setup()?;
    let count = 50_000;
    let buffer = model.alloc(T, count)?;
    (0..count).try_for_each(|offset| model.fill_async(T, Fill::u8(buffer + offset, 1, 1), a))?;
    model.fill_async(T, Fill::u8(buffer, 1, 1), b)?;
    let said = found(&mut model);
    assert!(
        matches!(&said[..], [only] if only.starts_with("Forgotten: ")),
        "{said:?}"
    );
    model.fill_async(T, Fill::u8(buffer + count - 8_000, 1, 1), b)?;
    assert_eq!(found(&mut model).len(), 1);
    Ok(())
}

#[test]
fn the_ledger_names_what_was_misused() -> Result<()> {
    let Setup {
        mut model,
        context,
        a,
        b,
        buffer,
    } = setup()?;
    let (event, kept) = (model.event_create(T, 0)?, model.alloc(T, SIZE)?);
    let module = model.module_load(T, Some(PTX))?;
    let function = model.module_function(module, "copy")?;
    drop(model.free(T, buffer)?);
    drop(model.stream_destroy(T, b)?);
    model.context_create(T, Device(1), 0)?;
    launch_copy(&mut model, kept, buffer, a)?;
    assert!(fill(&mut model, buffer, a).is_err());
    assert!(model.free(T, buffer).is_err());
    assert!(model.stream_query(T, b).is_err());
    assert!(model.event_record(T, event, Stream::NULL).is_err());
    assert!(
        model
            .launch(T, Stream::NULL, Launch::new(function))
            .is_err()
    );
    assert!(model.primary_release(Device(0)).is_err());
    drop(model.context_destroy(T, context)?);
    assert!(model.free(T, kept).is_err());
    assert_eq!(
        found(&mut model),
        [
            "PossibleUseAfterFree: a call may use device allocation 1 on gpu0 after it was freed",
            "UseAfterFree: a call uses device allocation 1 on gpu0 after it was freed",
            "DoubleFree: a call frees device allocation 1 on gpu0 after it was freed",
            "UseAfterDestroy: a call uses stream 2 on gpu0 after it was destroyed",
            "WrongContext: a call uses an event of context 1 on gpu0 with a stream of context 2 on gpu1",
            "WrongContext: a call uses the kernel `copy` of context 1 on gpu0 with a stream of context 2 on gpu1",
            "UnmatchedRelease: a call releases the primary context of gpu0, which nobody has retained",
            "Leak: device allocation 2 on gpu0 was never freed (256 bytes)",
            "UseAfterDestroy: a call frees device allocation 2 on gpu0 after its context was destroyed",
        ]
    );
    Ok(())
}

#[test]
fn asking_about_a_pointer_or_giving_a_wild_one_is_no_misuse() -> Result<()> {
    let Setup {
        mut model,
        a,
        buffer,
        ..
    } = setup()?;
    assert!(model.free(T, buffer + 8).is_err());
    assert!(fill(&mut model, buffer + 8, a).is_err());
    assert!(model.stream_query(T, Stream(12_345)).is_err());
    drop(model.free(T, buffer)?);
    assert!(model.pointer_attributes(buffer).is_err());
    assert_eq!(found(&mut model), NOTHING);
    Ok(())
}

#[test]
fn the_end_of_a_run_shows_what_is_left() -> Result<()> {
    let Setup {
        mut model, context, ..
    } = setup()?;
    model.primary_retain(Device(1))?;
    for (thread, pops) in [(ThreadId(2), 2), (ThreadId(3), 1)] {
        (0..2).try_for_each(|_| model.context_push(thread, context))?;
        (0..pops).try_for_each(|_| model.context_pop(thread).map(drop))?;
        model.thread_exit(thread);
    }
    model.finish_run(T);
    assert_eq!(
        found(&mut model),
        [
            "UnpoppedContext: a thread ended without popping the context that it pushed",
            "Leak: context 1 on gpu0 was never destroyed",
            "Leak: 2 streams were never destroyed",
            "Leak: device allocation 1 on gpu0 was never freed (256 bytes)",
            "IdleContext: a context was made on gpu1, which did no work",
        ]
    );
    Ok(())
}

#[test]
fn the_legacy_streams_of_two_contexts_on_a_device_have_names_of_their_own() -> Result<()> {
    let Setup {
        mut model, buffer, ..
    } = setup()?;
    fill(&mut model, buffer, Stream::LEGACY)?;
    let primary = model.primary_retain(Device(0))?;
    model.context_push(T, primary)?;
    fill(&mut model, buffer, Stream::LEGACY)?;
    let [Violation::Race(race)] = &model.take_violations()[..] else {
        panic!("expected one race");
    };
    assert_eq!(
        [&race.first, &race.second].map(|access| access.stream.unwrap().to_string()),
        [
            "the legacy stream of context 1 on gpu0",
            "the legacy stream of gpu0"
        ]
    );
    Ok(())
}
