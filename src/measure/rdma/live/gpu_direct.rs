//! Registers GPU memory with an adapter, in the first of NCCL's three ways that works: Data Direct,
//! a dmabuf, or nvidia-peermem. NCCL 2.30, src/transport/net_ib/init.cc, reg.cc and gdr.cc.
//!
//! Untested: none of this has run on a GPU.

#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};
use std::io::Error;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::LazyLock;

use ibverbs_sys::{ibv_context, ibv_mr, ibv_pd, ibv_reg_dmabuf_mr, ibv_reg_mr_iova2};
use libloading::{Library, Symbol};

use super::cuda::GpuMemory;

/// MLX5DV_REG_DMABUF_ACCESS_DATA_DIRECT.
const DATA_DIRECT: c_int = 1;
/// One of these is there while a module lets adapters reach GPU memory by its address.
const PEER_MEMORY: [&str; 3] = [
    "/sys/module/nvidia_peermem/version",
    "/sys/kernel/mm/memory_peers/nv_mem/version",
    "/sys/kernel/mm/memory_peers/nv_mem_nc/version",
];

static MLX5: LazyLock<Option<Library>> =
    LazyLock::new(|| unsafe { Library::new("libmlx5.so.1") }.ok());

// These two are as in rdma-core's mlx5dv.h. An older library lacks them.
type FindPath = unsafe extern "C" fn(*mut ibv_context, *mut c_char, usize) -> c_int;
type Register =
    unsafe extern "C" fn(*mut ibv_pd, u64, usize, u64, c_int, c_int, c_int) -> *mut ibv_mr;

/// The call that registers by Data Direct, if the adapter has that second path to a GPU.
unsafe fn data_direct(context: *mut ibv_context) -> Option<Symbol<'static, Register>> {
    let library = MLX5.as_ref()?;
    let mut path = [0; 4096];
    unsafe {
        let find = library.get::<FindPath>(b"mlx5dv_get_data_direct_sysfs_path".as_slice()).ok()?;
        (find(context, path.as_mut_ptr(), path.len()) == 0).then_some(())?;
        library.get(b"mlx5dv_reg_dmabuf_mr".as_slice()).ok()
    }
}

/// The domain must be open. The kernel keeps a dmabuf for as long as the region lasts.
pub unsafe fn register(
    domain: *mut ibv_pd,
    memory: &GpuMemory,
    size: usize,
    access: u32,
    may_go_direct: bool,
) -> Result<*mut ibv_mr, String> {
    let made = |region: *mut ibv_mr| {
        if region.is_null() { Err(Error::last_os_error().to_string()) } else { Ok(region) }
    };
    let start = memory.start;
    // The usual way would then measure the CPU's slower link, which NCCL does not use.
    if let Some(register) =
        may_go_direct.then(|| unsafe { data_direct((*domain).context) }).flatten()
    {
        let direct = memory.dmabuf(true).and_then(|file| {
            made(unsafe {
                register(domain, 0, size, start, file.as_raw_fd(), access as c_int, DATA_DIRECT)
            })
        });
        return direct.map_err(|why| format!("cannot register GPU memory by Data Direct: {why}. It needs CUDA 12.8, and the GPU that is wired to this adapter; NCCL_IB_DATA_DIRECT=0 goes by the CPU"));
    }
    let by_dmabuf = memory.dmabuf(false).and_then(|file| {
        made(unsafe {
            ibv_reg_dmabuf_mr(domain, 0, size, start, file.as_raw_fd(), access as c_int)
        })
    });
    by_dmabuf.or_else(|why| match PEER_MEMORY.iter().any(|path| Path::new(path).exists()) {
        true => made(unsafe { ibv_reg_mr_iova2(domain, start as _, size, start, access) }).map_err(|why| format!("cannot register GPU memory by nvidia-peermem: {why}")),
        false => Err(format!("cannot register GPU memory as a dmabuf: {why}. Use NVIDIA's open kernel driver, or `modprobe nvidia-peermem`")),
    })
}
