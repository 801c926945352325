//! The sandbox's DNS server. It never asks another, so no query is a way out.
//!
//! An allowed name gets an address on the sandbox's own loopback, where the guest listens for it.

use std::net::{Ipv4Addr, SocketAddrV4};

use cagekit_core::{Datagrams, Loopback};
use hickory_proto::op::{Message, OpCode, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};

use crate::lock;
use crate::rules::destination::Host;
use crate::state::Shared;

/// Where resolvers look when nothing tells them otherwise.
pub(crate) const ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 53);

const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 77, 0, 1);
const MOST_NAMES: usize = 250;
const SECONDS_TO_LIVE: u32 = 30;

/// Which name each address stands for, most recently asked for last.
#[derive(Default)]
pub(crate) struct Names(Vec<(Host, Ipv4Addr)>);

impl Names {
    /// Past the limit, it takes the address of the name that has gone unused for longest.
    fn address_of(&mut self, host: &Host) -> Ipv4Addr {
        let address = match self.0.iter().position(|(known, _)| known == host) {
            Some(index) => self.0.remove(index).1,
            None if self.0.len() == MOST_NAMES => self.0.remove(0).1,
            None => Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + self.0.len() as u32),
        };
        self.0.push((host.clone(), address));
        address
    }

    /// The name that an address stands for, or else the host as it is.
    pub(crate) fn behind(&self, host: Host) -> Host {
        let known = self.0.iter().find(|(_, address)| host == Host::Address((*address).into()));
        known.map_or(host, |(name, _)| name.clone())
    }
}

pub(crate) async fn serve(shared: &Shared, loopback: &dyn Loopback, mut socket: Datagrams) {
    while let Ok((query, client)) = socket.receive().await {
        if let Some(reply) = answer(shared, loopback, &query).await
            && socket.send(&reply, client).await.is_err()
        {
            return;
        }
    }
}

async fn answer(shared: &Shared, loopback: &dyn Loopback, query: &[u8]) -> Option<Vec<u8>> {
    let request = Message::from_vec(query).ok()?;
    let [question] = request.queries.as_slice() else { return None };
    let mut reply = Message::response(request.metadata.id, OpCode::Query);
    reply.metadata.recursion_desired = request.metadata.recursion_desired;
    reply.metadata.recursion_available = true;
    reply.add_query(question.clone());

    // Clients ask for IPv6 beside IPv4, and one refusal on record is enough.
    let wants_address = question.query_type() == RecordType::A;
    let host =
        Host::parse(&question.name().to_ascii()).filter(|host| matches!(host, Host::Name(_)));
    match host.map(|host| (shared.rules.ports(&host), host)) {
        Some((Ok(ports), host)) if wants_address => {
            let address = lock(&shared.names).address_of(&host);
            for port in ports {
                // It fails if a server in the sandbox has the port on every address. The proxy
                // still works then.
                let _ = loopback.listen(SocketAddrV4::new(address, port)).await;
            }
            let data = RData::A(address.into());
            reply.add_answer(Record::from_rdata(question.name().clone(), SECONDS_TO_LIVE, data));
        }
        Some((Ok(_), _)) => {}
        refused => {
            if let Some((Err(denial), _)) = refused.filter(|_| wants_address) {
                shared.deny(denial);
            }
            reply.metadata.response_code = ResponseCode::NXDomain;
        }
    }
    reply.to_vec().ok()
}
