//! Memory and graphs that come and go: what is a misuse, and what only looks like one.

use driver_mock::{
    CaptureMode, Fill, GraphExec, HostFunction, Model, Place, Result, Status, Stream, Transfer,
};

use crate::rules::{NOTHING, SIZE, Setup, T, copy, fill, found, run_deferred, setup};

fn captured<R>(
    model: &mut Model,
    stream: Stream,
    work: impl FnOnce(&mut Model) -> Result<R>,
) -> Result<(GraphExec, R)> {
    model.capture_begin(T, stream, CaptureMode::Global)?;
    let result = work(model)?;
    let graph = model.capture_end(T, stream)?;
    let executable = model.graph_instantiate(T, graph)?;
    model.graph_destroy(graph).map(|()| (executable, result))
}

fn kinds(model: &mut Model) -> Vec<String> {
    let kind = |text: &String| text.split(':').next().unwrap().to_owned();
    found(model).iter().map(kind).collect()
}

#[test]
fn a_graph_allocates_again_while_the_last_free_is_held_up() -> Result<()> {
    let Setup { mut model, a, .. } = setup()?;
    let (pinned, before) = (model.alloc_pinned(T, SIZE, 0)?, model.memory_info(T)?);
    let (graph, memory) = captured(&mut model, a, |m| m.alloc_async(T, SIZE, None, a))?;
    model.launch_host_function(T, a, HostFunction::new(|| ()))?;
    for _ in 0..2 {
        model.graph_launch(T, graph, a)?;
        model.free_async(T, memory, a)?;
    }
    model.graph_launch(T, graph, a)?;
    fill(&mut model, memory, a)?;
    run_deferred(&mut model);

    copy(&mut model, pinned, memory, SIZE, a)?;
    let mut byte = [0];
    model.peek(pinned, &mut byte);
    model.free_async(T, memory, a)?;
    assert_eq!((byte, model.memory_info(T)?), ([1], before));
    assert_eq!(found(&mut model), NOTHING);
    Ok(())
}

#[test]
fn one_graph_frees_what_another_allocates_when_it_is_launched() -> Result<()> {
    for freed_at_capture in [false, true] {
        let Setup { mut model, a, .. } = setup()?;
        let (allocating, memory) = captured(&mut model, a, |m| m.alloc_async(T, SIZE, None, a))?;
        if freed_at_capture {
            model.graph_launch(T, allocating, a)?;
            model.free_async(T, memory, a)?;
        }
        let (freeing, ()) = captured(&mut model, a, |m| m.free_async(T, memory, a))?;
        for _ in 0..2 {
            model.graph_launch(T, allocating, a)?;
            fill(&mut model, memory, a)?;
            model.graph_launch(T, freeing, a)?;
        }
        assert_eq!(found(&mut model), NOTHING);
        assert!(fill(&mut model, memory, a).is_err());
        model.graph_launch(T, freeing, a)?;
        assert_eq!(kinds(&mut model), ["UseAfterFree", "DoubleFree"]);

        model.graph_launch(T, allocating, a)?;
        model.graph_exec_destroy(T, freeing)?;
        fill(&mut model, memory, a)?;
    }
    Ok(())
}

#[test]
fn a_graphs_memory_may_be_captured_between_its_launches() -> Result<()> {
    let Setup { mut model, a, .. } = setup()?;
    let pinned = model.alloc_pinned(T, 2 * SIZE, 0)?;
    let (allocating, memory) = captured(&mut model, a, |m| m.alloc_async(T, SIZE, None, a))?;
    model.graph_launch(T, allocating, a)?;
    model.free_async(T, memory, a)?;
    let (using, ()) = captured(&mut model, a, |m| {
        assert_eq!(
            copy(m, pinned, memory, SIZE + 1, a),
            Err(Status::INVALID_VALUE)
        );
        fill(m, memory, a)?;
        copy(m, pinned, memory + 8, 8, a)
    })?;
    model.graph_launch(T, allocating, a)?;
    model.graph_launch(T, using, a)?;
    model.run_tasks();
    model.free_async(T, memory, a)?;
    let mut byte = [0];
    model.peek(pinned, &mut byte);
    assert_eq!(byte, [1]);
    assert_eq!(found(&mut model), NOTHING);

    model.graph_launch(T, using, a)?;
    assert_eq!(kinds(&mut model), ["UseAfterFree"; 2]);
    Ok(())
}

#[test]
fn a_captured_fill_must_fit_in_memory_that_its_graph_frees() -> Result<()> {
    let Setup { mut model, a, .. } = setup()?;
    let made = captured(&mut model, a, |m| {
        let memory = m.alloc_async(T, SIZE, None, a)?;
        m.fill_async(T, Fill::u8(memory, 1, SIZE + 1), a)?;
        m.free_async(T, memory, a)
    });
    assert_eq!(made, Err(Status::INVALID_VALUE));
    Ok(())
}

#[test]
fn a_graphs_memory_can_leak_only_once_it_is_launched() -> Result<()> {
    for launches in [0, 1] {
        let Setup { mut model, a, .. } = setup()?;
        let (graph, _) = captured(&mut model, a, |m| m.alloc_async(T, SIZE, None, a))?;
        (0..launches).try_for_each(|_| model.graph_launch(T, graph, a))?;
        model.graph_exec_destroy(T, graph)?;
        model.finish_run(T);
        let mut leaks = found(&mut model);
        leaks.retain(|leak| leak.contains("stream-ordered"));
        assert_eq!(leaks.len(), launches);
    }
    Ok(())
}

#[test]
fn a_graphs_allocation_and_free_are_ordered_like_its_other_nodes() -> Result<()> {
    for (forks_early, joins_late, expected) in [
        (false, false, None),
        (true, false, Some("Allocate then Write at 0..256")),
        (false, true, Some("Write then Free at 0..256")),
    ] {
        let Setup {
            mut model, a, b, ..
        } = setup()?;
        let event = model.event_create(T, 0)?;
        let follow = |m: &mut Model, waiter, other| {
            m.event_record(T, event, other)?;
            m.stream_wait_event(T, waiter, event)
        };
        let (graph, ()) = captured(&mut model, a, |m| {
            follow(m, b, a)?;
            let memory = m.alloc_async(T, SIZE, None, a)?;
            if !forks_early {
                follow(m, b, a)?;
            }
            fill(m, memory, b)?;
            if !joins_late {
                follow(m, a, b)?;
            }
            m.free_async(T, memory, a)?;
            follow(m, a, b)
        })?;
        model.graph_launch(T, graph, a)?;
        assert_eq!(found(&mut model), expected.as_slice());
    }
    Ok(())
}

#[test]
fn a_synchronous_free_of_pool_memory_needs_its_users_done() -> Result<()> {
    for (used, waited, races) in [(true, false, 1), (true, true, 0), (false, false, 0)] {
        let Setup { mut model, a, .. } = setup()?;
        let memory = model.alloc_async(T, SIZE, None, a)?;
        if used {
            fill(&mut model, memory, a)?;
        }
        if waited {
            model.stream_query(T, a)?;
        }
        drop(model.free(T, memory)?);
        assert_eq!(found(&mut model), vec!["Write then Free at 0..256"; races]);
    }
    Ok(())
}

#[test]
fn freed_host_memory_is_stale_unless_it_was_only_registered() -> Result<()> {
    let Setup {
        mut model,
        a,
        buffer,
        ..
    } = setup()?;
    let (pinned, managed) = (
        model.alloc_pinned(T, SIZE, 0)?,
        model.alloc_managed(T, SIZE, 1)?,
    );
    let registered = 0x1000;
    model.host_register(T, registered, SIZE, 0)?;
    fill(&mut model, buffer, a)?;
    let (graph, ()) = captured(&mut model, a, |m| copy(m, pinned, buffer, SIZE, a))?;
    drop((model.free_pinned(T, pinned)?, model.free(T, managed)?));
    drop(model.host_unregister(T, registered)?);

    copy(&mut model, buffer, registered + 8, 8, a)?;
    assert_eq!(found(&mut model), NOTHING);
    assert!(copy(&mut model, buffer, pinned + 8, 8, a).is_err());
    assert!(copy(&mut model, managed, buffer, SIZE, a).is_err());
    model.graph_launch(T, graph, a)?;
    assert_eq!(kinds(&mut model), ["UseAfterFree"; 3]);
    let mut byte = [0];
    model.peek(pinned + 100, &mut byte);
    assert_eq!(byte, [0], "the graph wrote to freed memory");
    Ok(())
}

#[test]
fn every_row_of_a_pinned_copy_is_watched_and_no_gap() -> Result<()> {
    for (changed, races) in [(0, 1), (512 + 299, 1), (7 * 512, 1), (300, 0), (511, 0)] {
        let Setup { mut model, a, .. } = setup()?;
        let (pinned, buffer) = (model.alloc_pinned(T, 4096, 0)?, model.alloc(T, 4096)?);
        let row = Transfer::new(
            Place::device(buffer),
            Place::host(pinned).with_pitch(512),
            300,
        );
        drop(model.copy_async(T, Transfer { height: 8, ..row }, a)?);
        model.run_tasks();
        model.poke(pinned + changed, &[7]);
        model.stream_query(T, a)?;
        assert_eq!(
            found(&mut model),
            vec!["Read then Change at 0..3884"; races]
        );
    }
    Ok(())
}

#[test]
fn the_end_of_a_run_compares_only_pinned_memory_of_the_drivers() -> Result<()> {
    let Setup {
        mut model,
        a,
        buffer,
        ..
    } = setup()?;
    let (changed, kept) = (
        model.alloc_pinned(T, SIZE, 0)?,
        model.alloc_pinned(T, SIZE, 0)?,
    );
    let registered = 0x1000;
    model.host_register(T, registered, SIZE, 0)?;
    for (source, size) in [(changed, 8), (kept, 16), (registered, 32)] {
        copy(&mut model, buffer, source, size, a)?;
    }
    model.poke(changed, &[7]);
    model.poke(registered, &[7]);
    model.finish_run(T);
    let mut kinds = kinds(&mut model);
    kinds.retain(|kind| kind != "Leak");
    assert_eq!(kinds, ["Read then Change at 0..8"]);
    Ok(())
}

#[test]
fn a_destroyed_graph_is_stale_and_a_wild_one_is_not() -> Result<()> {
    let Setup {
        mut model,
        a,
        buffer,
        ..
    } = setup()?;
    model.capture_begin(T, a, CaptureMode::Global)?;
    fill(&mut model, buffer, a)?;
    let graph = model.capture_end(T, a)?;
    let executable = model.graph_instantiate(T, graph)?;
    model.graph_destroy(graph)?;
    model.graph_exec_destroy(T, executable)?;
    assert!(model.graph_launch(T, GraphExec::NULL, a).is_err());
    assert_eq!(found(&mut model), NOTHING);

    assert!(model.graph_launch(T, executable, a).is_err());
    assert!(model.graph_upload(T, executable, a).is_err());
    assert!(model.graph_exec_destroy(T, executable).is_err());
    assert!(model.graph_instantiate(T, graph).is_err());
    assert!(model.graph_destroy(graph).is_err());
    assert_eq!(kinds(&mut model), ["UseAfterDestroy"; 5]);
    Ok(())
}

#[test]
fn many_events_do_not_make_the_ledger_forget_a_free() -> Result<()> {
    let Setup {
        mut model, buffer, ..
    } = setup()?;
    drop(model.free(T, buffer)?);
    for _ in 0..4100 {
        let event = model.event_create(T, 0)?;
        model.event_destroy(event)?;
    }
    assert!(model.free(T, buffer).is_err());
    assert_eq!(kinds(&mut model), ["DoubleFree"]);
    Ok(())
}
