//! Reliable connections, by ibverbs-sys: the ibverbs crate has no WRITE or READ, and hides its handles.
//!
//! Each handle is checked when it is made, and destroyed once, before those that it was made from.
//! The adapter writes to a buffer behind Rust's back, so no reference to one outlives a call.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::io::Error;
use std::ptr::null_mut;
use std::rc::Rc;
use std::sync::atomic::{AtomicU8, Ordering};

use ibverbs_sys::*;

use super::cuda::GpuMemory;
use super::messages::Address;
use super::rails::LiveRail;
use crate::measure::rdma::Verb;
use crate::measure::rdma::settings::infiniband_route;

/// Requests that a queue holds.
pub const DEPTH: usize = 256;
/// About a second, as 4.096 us times this power of two.
const ACK_TIMEOUT: u8 = 18;
/// As in perftest's latency tests, a message up to this size goes in its request, which saves the adapter a read.
const INLINE: u32 = 220;
/// IBV_QPF_GRH_REQUIRED, among a port's flags.
const GRH_REQUIRED: u8 = 1;

/// A failure is in words, to be sent to the leader.
pub type VerbsResult<T> = Result<T, String>;

struct VerbsHandle<T>(*mut T, unsafe extern "C" fn(*mut T) -> c_int);

impl<T> VerbsHandle<T> {
    fn new(
        what: &str,
        made: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> VerbsResult<Self> {
        if made.is_null() {
            Err(refusal(what, Error::last_os_error()))
        } else {
            Ok(Self(made, destroy))
        }
    }
}

impl<T> Drop for VerbsHandle<T> {
    fn drop(&mut self) {
        unsafe { self.1(self.0) };
    }
}

fn refusal(what: &str, error: Error) -> String {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Memlock).current;
    match (error.kind(), limit) {
        (std::io::ErrorKind::OutOfMemory | std::io::ErrorKind::PermissionDenied, Some(limit)) => {
            format!(
                "cannot {what}: {error}. The locked-memory limit is {} KiB; raise it with `ulimit -l unlimited`",
                limit / 1024
            )
        }
        (std::io::ErrorKind::TimedOut, _) => {
            format!("cannot {what}: {error}. The two ports may be on different rails")
        }
        _ => format!("cannot {what}: {error}"),
    }
}

fn done(what: &str, code: c_int) -> VerbsResult<()> {
    if code == 0 { Ok(()) } else { Err(refusal(what, Error::from_raw_os_error(code))) }
}

// In both of these, fields are dropped in the order written.
pub struct VerbsDevice {
    domain: VerbsHandle<ibv_pd>,
    context: VerbsHandle<ibv_context>,
    rail: LiveRail,
    port: ibv_port_attr,
    /// How many reads may be under way.
    reads: u8,
}

pub struct QueuePairs {
    queue_pairs: Vec<VerbsHandle<ibv_qp>>,
    completions: VerbsHandle<ibv_cq>,
    region: VerbsHandle<ibv_mr>,
    memory: MessageMemory,
    device: Rc<VerbsDevice>,
    start: u64,
    size: usize,
    inline: u32,
    /// The other end's buffer and key.
    remote: (u64, u32),
}

enum MessageMemory {
    Host(memmap2::MmapRaw),
    Gpu(GpuMemory),
}

impl VerbsDevice {
    pub fn open(rail: &LiveRail) -> VerbsResult<Self> {
        let mut count = 0;
        let mut port = ibv_port_attr::default();
        let mut limits = ibv_device_attr::default();
        unsafe {
            let list = ibv_get_device_list(&mut count);
            done(
                "list the devices",
                if list.is_null() { Error::last_os_error().raw_os_error().unwrap_or(1) } else { 0 },
            )?;
            let is_ours = |device: &&*mut ibv_device| {
                CStr::from_ptr(ibv_get_device_name(**device)).to_bytes()
                    == rail.port.device.as_bytes()
            };
            let opened = std::slice::from_raw_parts(list, count as usize)
                .iter()
                .find(is_ours)
                .map_or(null_mut(), |&device| ibv_open_device(device));
            let context = VerbsHandle::new("open the device", opened, ibv_close_device);
            ibv_free_device_list(list);
            let context = context?;
            done(
                "query the port",
                ibv_query_port(context.0, rail.port.number, (&raw mut port).cast()),
            )?;
            done("query the device", ibv_query_device(context.0, &mut limits))?;
            let domain = VerbsHandle::new(
                "make a protection domain",
                ibv_alloc_pd(context.0),
                ibv_dealloc_pd,
            )?;
            Ok(Self {
                domain,
                context,
                rail: rail.clone(),
                port,
                reads: limits.max_qp_rd_atom.min(limits.max_qp_init_rd_atom).clamp(1, 16) as u8,
            })
        }
    }
}

fn access() -> u32 {
    (ibv_access_flags::IBV_ACCESS_LOCAL_WRITE
        | ibv_access_flags::IBV_ACCESS_REMOTE_WRITE
        | ibv_access_flags::IBV_ACCESS_REMOTE_READ)
        .0
}

fn modify(
    queue_pair: &VerbsHandle<ibv_qp>,
    mut attributes: ibv_qp_attr,
    mask: ibv_qp_attr_mask,
) -> VerbsResult<()> {
    done("connect", unsafe {
        ibv_modify_qp(
            queue_pair.0,
            &mut attributes,
            (mask | ibv_qp_attr_mask::IBV_QP_STATE).0 as c_int,
        )
    })
}

impl QueuePairs {
    pub fn new(
        device: Rc<VerbsDevice>,
        queue_pairs: usize,
        size: usize,
        is_for_latency: bool,
    ) -> VerbsResult<Self> {
        let memory = match device.rail.gpu {
            Some(gpu) => MessageMemory::Gpu(GpuMemory::new(gpu, size)?),
            None => MessageMemory::Host(
                memmap2::MmapMut::map_anon(size)
                    .map_err(|error| refusal("allocate a buffer", error))?
                    .into(),
            ),
        };
        // Without relaxed ordering, some CPUs take writes at a fraction of the link's rate. Older drivers ignore it.
        let domain = device.domain.0;
        let flags = access() | ibv_access_flags::IBV_ACCESS_RELAXED_ORDERING.0;
        let (start, region) = match &memory {
            MessageMemory::Host(map) => (map.as_ptr() as u64, unsafe {
                ibv_reg_mr_iova2(domain, map.as_mut_ptr().cast(), size, map.as_ptr() as u64, flags)
            }),
            MessageMemory::Gpu(gpu) => (gpu.start, unsafe {
                super::gpu_direct::register(domain, gpu, size, flags, device.rail.has_data_direct)?
            }),
        };
        let region = VerbsHandle::new("register a buffer", region, ibv_dereg_mr)?;
        let completions = VerbsHandle::new(
            "make a completion queue",
            unsafe { ibv_create_cq(device.context.0, DEPTH as c_int, null_mut(), null_mut(), 0) },
            ibv_destroy_cq,
        )?;
        let cap = ibv_qp_cap {
            max_send_wr: DEPTH as u32,
            max_recv_wr: DEPTH as u32,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: 0,
        };
        let wanted = ibv_qp_init_attr {
            send_cq: completions.0,
            recv_cq: completions.0,
            cap,
            qp_type: ibv_qp_type::IBV_QPT_RC,
            sq_sig_all: 1,
            ..Default::default()
        };
        let make = |max_inline_data: u32| {
            let mut wanted =
                ibv_qp_init_attr { cap: ibv_qp_cap { max_inline_data, ..cap }, ..wanted };
            let queue_pair = |_| {
                VerbsHandle::new(
                    "make a queue pair",
                    unsafe { ibv_create_qp(domain, &mut wanted) },
                    ibv_destroy_qp,
                )
            };
            (0..queue_pairs)
                .map(queue_pair)
                .collect::<VerbsResult<Vec<_>>>()
                .map(|all| (all, max_inline_data))
        };
        // No call says how much an adapter takes inline, but it refuses too much.
        let inlined = (is_for_latency && device.rail.gpu.is_none()).then(|| make(INLINE).ok());
        let (queue_pairs, inline) = inlined.flatten().map_or_else(|| make(0), Ok)?;
        Ok(Self {
            queue_pairs,
            inline,
            completions,
            region,
            memory,
            device,
            start,
            size,
            remote: (0, 0),
        })
    }

    pub fn address(&self) -> Address {
        Address {
            queue_pairs: self
                .queue_pairs
                .iter()
                .map(|queue_pair| unsafe { (*queue_pair.0).qp_num })
                .collect(),
            lid: self.device.port.lid,
            gid: self.device.rail.gid.address.octets(),
            mtu: self.device.port.active_mtu,
            buffer: self.start,
            key: unsafe { (*self.region.0).rkey },
        }
    }

    pub fn connect(&mut self, other: &Address) -> VerbsResult<()> {
        use {ibv_qp_attr_mask as Mask, ibv_qp_state::*};
        let VerbsDevice { rail, port, reads, .. } = &*self.device;
        let (dlid, is_global) = match rail.is_infiniband {
            true => infiniband_route(
                [rail.gid.address, other.gid.into()],
                other.lid,
                port.flags & GRH_REQUIRED != 0,
            ),
            false => (other.lid, true),
        };
        let mut route = ibv_ah_attr {
            dlid,
            sl: rail.class.sl,
            port_num: rail.port.number,
            ..Default::default()
        };
        if is_global {
            route.is_global = 1;
            route.grh.traffic_class = if rail.is_infiniband { 0 } else { rail.class.tclass };
            route.grh.dgid = ibv_gid { raw: other.gid };
            route.grh.sgid_index = rail.gid.index;
            route.grh.hop_limit = u8::MAX;
        }
        for (queue_pair, &theirs) in self.queue_pairs.iter().zip(&other.queue_pairs) {
            let all = ibv_qp_attr {
                port_num: rail.port.number,
                pkey_index: rail.class.pkey_index,
                qp_access_flags: access(),
                path_mtu: port.active_mtu.min(other.mtu),
                dest_qp_num: theirs,
                ah_attr: route,
                max_dest_rd_atomic: *reads,
                max_rd_atomic: *reads,
                min_rnr_timer: 1,
                timeout: ACK_TIMEOUT,
                retry_cnt: 7,
                rnr_retry: 7,
                ..Default::default()
            };
            modify(
                queue_pair,
                ibv_qp_attr { qp_state: IBV_QPS_INIT, ..all },
                Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS,
            )?;
            let to_receive = Mask::IBV_QP_AV
                | Mask::IBV_QP_PATH_MTU
                | Mask::IBV_QP_DEST_QPN
                | Mask::IBV_QP_RQ_PSN
                | Mask::IBV_QP_MAX_DEST_RD_ATOMIC
                | Mask::IBV_QP_MIN_RNR_TIMER;
            modify(queue_pair, ibv_qp_attr { qp_state: IBV_QPS_RTR, ..all }, to_receive)?;
            let to_send = Mask::IBV_QP_TIMEOUT
                | Mask::IBV_QP_RETRY_CNT
                | Mask::IBV_QP_RNR_RETRY
                | Mask::IBV_QP_SQ_PSN
                | Mask::IBV_QP_MAX_QP_RD_ATOMIC;
            modify(queue_pair, ibv_qp_attr { qp_state: IBV_QPS_RTS, ..all }, to_send)?;
        }
        self.remote = (other.buffer, other.key);
        Ok(())
    }

    /// A message of the buffer's first `size` bytes; or, with no verb, a receive into them.
    pub fn post(&mut self, queue_pair: usize, verb: Option<Verb>, size: usize) -> VerbsResult<()> {
        let queue_pair = self.queue_pairs[queue_pair].0;
        let (mut part, verbs) = unsafe {
            (
                ibv_sge {
                    addr: self.start,
                    length: size.min(self.size) as u32,
                    lkey: (*self.region.0).lkey,
                },
                &(*self.device.context.0).ops,
            )
        };
        let opcode = match verb {
            Some(Verb::Write) => ibv_wr_opcode::IBV_WR_RDMA_WRITE,
            Some(Verb::Read) => ibv_wr_opcode::IBV_WR_RDMA_READ,
            Some(Verb::Send) => ibv_wr_opcode::IBV_WR_SEND,
            None => {
                let mut request =
                    ibv_recv_wr { sg_list: &mut part, num_sge: 1, ..Default::default() };
                return done("post a receive", unsafe {
                    verbs.post_recv.expect("every driver has it")(
                        queue_pair,
                        &mut request,
                        &mut null_mut(),
                    )
                });
            }
        };
        let mut request =
            ibv_send_wr { sg_list: &mut part, num_sge: 1, opcode, ..Default::default() };
        if size <= self.inline as usize && verb != Some(Verb::Read) {
            request.send_flags = ibv_send_flags::IBV_SEND_INLINE.0;
        }
        request.wr.rdma.remote_addr = self.remote.0;
        request.wr.rdma.rkey = self.remote.1;
        done("post a message", unsafe {
            verbs.post_send.expect("every driver has it")(queue_pair, &mut request, &mut null_mut())
        })
    }

    /// How many requests have finished since the last call.
    pub fn poll(&mut self) -> VerbsResult<u64> {
        let mut finished = [ibv_wc::default(); 16];
        let count = unsafe {
            (*self.device.context.0).ops.poll_cq.expect("every driver has it")(
                self.completions.0,
                16,
                finished.as_mut_ptr(),
            )
        };
        let finished =
            &finished[..usize::try_from(count).map_err(|_| "the completion queue failed")?];
        match finished.iter().find_map(ibv_wc::error) {
            Some((status, _)) => {
                Err(unsafe { CStr::from_ptr(ibv_wc_status_str(status)) }.to_string_lossy().into())
            }
            None => Ok(finished.len() as u64),
        }
    }

    /// A byte of host memory, which the adapter may be reading or writing.
    fn byte(&self, place: usize) -> &AtomicU8 {
        let MessageMemory::Host(map) = &self.memory else {
            unreachable!("no test polls a GPU's memory")
        };
        assert!(place < self.size);
        unsafe { AtomicU8::from_ptr(map.as_mut_ptr().add(place)) }
    }

    pub fn peek(&self, place: usize) -> u8 {
        self.byte(place).load(Ordering::Acquire)
    }

    pub fn poke(&self, place: usize, value: u8) {
        self.byte(place).store(value, Ordering::Release);
    }

    pub fn fill(&mut self, data: &[u8]) -> VerbsResult<()> {
        assert!(data.len() <= self.size);
        match &self.memory {
            MessageMemory::Host(map) => unsafe {
                map.as_mut_ptr().copy_from(data.as_ptr(), data.len())
            },
            MessageMemory::Gpu(gpu) => gpu.fill(data)?,
        }
        Ok(())
    }

    pub fn contents(&mut self, size: usize) -> VerbsResult<Vec<u8>> {
        let mut data = vec![0; size.min(self.size)];
        match &self.memory {
            MessageMemory::Host(map) => unsafe {
                map.as_ptr().copy_to(data.as_mut_ptr(), data.len())
            },
            MessageMemory::Gpu(gpu) => gpu.read(&mut data)?,
        }
        Ok(data)
    }
}
