//! `use`, scopes, and push and pop. It runs on the model: use `Ambient::cuda()` for a GPU.

use ctxcheck::ambient::{Ambient, Error};
use ctxcheck::driver::{Device, Model, StreamOptions};

fn main() -> Result<(), Error> {
    let ambient = Ambient::new(Model::new(2))?;
    let a = ambient.make_stream(Device(0), StreamOptions::default())?;
    let b = ambient.make_stream(Device(1), StreamOptions::default().priority(-1))?;
    let show = |when: &str| {
        ambient
            .current_stream()
            .map(|it| println!("{when:14} {it:?}"))
    };

    show("at first")?;
    ambient.use_(&a)?;
    show("after use a")?;
    ambient.with(&b, || show("with b"))??;
    show("after the end")?;
    ambient.push(Device(1))?;
    show("push gpu1")?;
    ambient.pop()?;
    show("pop")
}
