//! Sends operations to their streams, one at a time, and makes one stream wait for another.

use ctxcheck::ambient::{Ambient, Error, Kind, Operation, Place, Ring};
use ctxcheck::driver::{Device, Model};

fn main() -> Result<(), Error> {
    let ambient = Ambient::new(Model::new(2))?;
    let (gpu, ring) = (Device(0), Ring(0));
    let communicator = ambient.make_stream(gpu, Default::default())?;
    ambient.supply_communicator(ring, &communicator)?;

    let on_compute_stream = false;
    let decode = Operation::new(Kind::Compute, gpu).on_stream("decode");
    for operation in [
        Operation::new(Kind::HostToDevice, gpu),
        Operation::new(Kind::Compute, gpu),
        Operation::new(
            Kind::AllReduceInPlace {
                ring,
                on_compute_stream,
            },
            gpu,
        ),
        decode.clone().stream_priority(-1),
        Operation::new(Kind::Compute, Place::Host),
    ] {
        let routed = ambient.route(&operation)?;
        ambient.launch(&routed, |launch| {
            println!("{}: {:?}", launch.route(), launch.stream())
        })?;
    }
    if let Err(conflict) = ambient.route(&decode.stream_priority(-2)) {
        println!("refused: {conflict}");
    }

    let on_other_device = ambient.make_stream(Device(1), Default::default())?;
    ambient.wait_for(&on_other_device, &communicator)
}
