//! An NPP stream context for each of two unlike devices. `tests/gpu/npp.rs` passes one to NPP.

use ctxcheck::ambient::{Ambient, Error};
use ctxcheck::driver::{Device, Model};

fn main() -> Result<(), Error> {
    let ambient = Ambient::new(Model::varied(2))?;
    println!("no context yet: {:#?}", ambient.npp_context_on(Device(0))?);

    let stream = ambient.make_stream(Device(1), Default::default())?;
    let _scope = ambient.enter(&stream)?;
    println!("on {stream:?}: {:#?}", ambient.npp_context()?);
    Ok(())
}
