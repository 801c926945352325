//! Starting sandboxes and pools, and the calls that only a whole sandbox has.

use std::sync::Arc;

use cagekit::policy::Size;
use cagekit::{Error, Manager, Pool, RunCode, SandboxHandle};

use super::{Named, Place, Work, commands, unknown, work};
use crate::arguments::{Arguments, Words};
use crate::object::Held;
use crate::options::Options;
use crate::{Failure, Input, Object, Result};

fn hold(sandbox: SandboxHandle) -> Object {
    Object::new(Held::Sandbox(sandbox))
}

pub(super) fn prepare_start(name: &str, given: &mut Arguments) -> Result<Work> {
    let options = Options::take(given)?;
    match name {
        "start" => {
            work(async { Ok::<_, Failure>(hold(options.into_builder().await?.start().await?)) })
        }
        "pool" => {
            let (size, most) = (given.required("size")?, given.optional("max_concurrent")?);
            if most == Some(0) {
                let name = given.spelling.of("max_concurrent");
                return Err(Error::config(format!("`{name}` is 0"), "give 1 or more").into());
            }
            work(async move {
                let pool = options.into_builder().await?.pool(size).await?;
                let pool = most.into_iter().fold(pool, Pool::max_concurrent);
                Ok::<_, Failure>(Object::new(Held::Pool(Arc::new(pool))))
            })
        }
        _ => Err(unknown(name)),
    }
}

pub(super) fn prepare_in_pool(name: &str, pool: Arc<Pool>) -> Result<Work> {
    match name {
        "acquire" => work(async move { pool.acquire().await.map(hold) }),
        "close" => work(async move { pool.close().await }),
        _ => Err(unknown(name)),
    }
}

pub(super) fn prepare(name: &str, it: SandboxHandle, given: &mut Arguments) -> Result<Work> {
    match name {
        "close" => work(async move { it.close().await }),
        "fork" => work(async move { it.fork().await.map(hold) }),
        "audit_log" => work(async move { it.audit_log().await }),
        "snapshot" => work(async move { it.snapshot().await }),
        "restore" | "diff" => {
            let store = it.policy().snapshot_store.clone();
            let finding = given.required::<Named>("snapshot")?.find(store);
            match name {
                "restore" => work(async move { it.restore(&finding.await?).await }),
                _ => work(async move { it.diff(&finding.await?).await }),
            }
        }
        "run_code" => {
            let mut cell = it.run_code(given.required::<String>("code")?);
            cell = given.optional::<String>("language")?.into_iter().fold(cell, RunCode::language);
            cell = given.duration("timeout")?.into_iter().fold(cell, RunCode::timeout);
            cell =
                given.optional::<Size>("max_output")?.into_iter().fold(cell, RunCode::max_output);
            work(cell.into_future())
        }
        "install" => {
            let (Words(packages), manager) =
                (given.required("packages")?, given.optional("manager")?);
            let manager = manager.map_or(Ok(Manager::default()), |name: String| name.parse())?;
            work(async move { it.install(packages, manager).await })
        }
        "forward" => {
            let port = given.required("port")?;
            work(async move { it.forward(port).await })
        }
        "call_tool" => {
            let tool: String = given.required("name")?;
            let arguments = match given.required("arguments")? {
                Input::Nothing => cagekit::json!({}),
                arguments => arguments.into_json("arguments")?,
            };
            work(async move { it.call_tool(&tool, arguments).await })
        }
        "processes.start" => {
            let program: cagekit::Program = given.required("cmd")?;
            work(async move { it.processes().start(program).await })
        }
        "processes.list" => work(async move { it.processes().list().await }),
        "processes.read" => {
            let (id, wait) = (given.required("id")?, given.duration("wait")?.unwrap_or_default());
            work(async move { it.processes().read(id, wait).await })
        }
        "processes.kill" => {
            let id = given.required("id")?;
            work(async move { it.processes().kill(id).await })
        }
        _ => commands::prepare(name, Place::Sandbox(it), given),
    }
}
