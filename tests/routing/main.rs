//! NPP contexts, routing, plans and futures, on the model.

mod allocations;
mod futures;
mod lifetimes;
mod plans;
#[cfg(feature = "harness")]
mod specimens;

use std::sync::Arc;

use ctxcheck::ambient::{Ambient, Stream};
use ctxcheck::driver::{Device, Model, StreamOptions};

const GPU0: Device = Device(0);
const GPU1: Device = Device(1);

fn start() -> (Arc<Model>, Ambient) {
    let model = Arc::new(Model::new(2));
    let builder = Ambient::builder().on_error(|error| panic!("{error}"));
    (model.clone(), builder.build(model).unwrap())
}

fn stream(ambient: &Ambient, device: Device) -> Stream {
    ambient
        .make_stream(device, StreamOptions::default())
        .unwrap()
}

fn current(ambient: &Ambient) -> Option<Stream> {
    ambient.current_stream().unwrap()
}
