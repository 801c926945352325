//! The calls that reach a port inside a sandbox.

use bytes::BytesMut;
use cagekit_proto::convert::to_u16;
use cagekit_proto::v1;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tonic::{Request, Streaming};

use super::replies::{Replies, from_task};
use super::requests::first;
use crate::service::caller::Caller;
use crate::service::failure::{Failure, Result};

const READ_BYTES: usize = 64 << 10;

pub(super) async fn open(caller: &Caller, request: v1::PortRequest) -> Result<v1::PortAddress> {
    let entry = caller.sandbox(&request.sandbox)?;
    let address = caller.open_port(&entry, to_u16(request.port, "port")?).await?;
    Ok(v1::PortAddress { url: address.url, token: address.token })
}

pub(super) async fn tunnel(
    caller: &Caller,
    request: Request<Streaming<v1::TunnelRequest>>,
) -> Result<Replies<v1::Chunk>> {
    let mut requests = request.into_inner();
    let head = first(&mut requests).await?;
    let entry = caller.sandbox(&head.sandbox)?;
    let connection = entry.handle.connect_to_port(to_u16(head.port, "port")?).await?;
    let (mut from_server, mut to_server) = tokio::io::split(connection);

    Ok(from_task(async move |chunks| {
        let send_in = async {
            let mut data = head.data;
            while to_server.write_all(&data).await.is_ok()
                && let Some(request) = requests.message().await?
            {
                data = request.data;
            }
            let _ = to_server.shutdown().await;
            Ok::<_, Failure>(())
        };
        let send_out = async {
            let mut buffer = BytesMut::new();
            loop {
                buffer.reserve(READ_BYTES);
                let count = from_server.read_buf(&mut buffer).await.unwrap_or(0);
                let _ = chunks.send(v1::Chunk { data: buffer.split().freeze() }).await;
                if count == 0 {
                    return Ok(());
                }
            }
        };
        tokio::try_join!(send_in, send_out)?;
        Ok(())
    }))
}
