//! Links as Node's addons must be.

fn main() {
    napi_build::setup();
}
