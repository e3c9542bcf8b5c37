//! GPU memory, through CUDA's driver, which is loaded only when it is wanted.
//!
//! Untested: none of this has run on a GPU.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::LazyLock;

use libloading::Library;

/// A dmabuf covers whole pages, and the GPU's are this large.
const PAGE: usize = 2 << 20;
const AS_DMABUF: c_int = 1;
/// CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE: by the GPU's PCIe link, and not by way of the CPU.
const BY_PCIE: u64 = 1;

static DRIVER: LazyLock<Result<Library, String>> = LazyLock::new(|| {
    unsafe { Library::new("libcuda.so.1") }
        .map_err(|_| "--gpus needs libcuda.so.1, which comes with NVIDIA's driver".into())
});

/// Calls a function of the driver. The types given must be those of cuda.h.
macro_rules! call {
    ($name:ident($($value:expr => $kind:ty),*)) => {
        DRIVER.as_ref().map_err(String::clone).and_then(|driver| {
            let function = unsafe { driver.get::<unsafe extern "C" fn($($kind),*) -> c_int>(stringify!($name).as_bytes()) };
            let function = function.map_err(|_| format!("CUDA's driver is too old to have {}", stringify!($name)))?;
            match unsafe { function($($value),*) } {
                0 => Ok(()),
                code => Err(format!("{} gave CUDA error {code}", stringify!($name))),
            }
        })
    };
}

pub struct GpuMemory {
    pub start: u64,
    context: *mut c_void,
    size: usize,
}

impl GpuMemory {
    pub fn new(gpu: u8, size: usize) -> Result<Self, String> {
        let mut device = 0;
        let size = size.next_multiple_of(PAGE);
        let mut memory = Self { start: 0, context: std::ptr::null_mut(), size };
        call!(cuInit(0 => u32))?;
        call!(cuDeviceGet(&mut device => *mut c_int, gpu.into() => c_int))?;
        call!(cuDevicePrimaryCtxRetain(&mut memory.context => *mut *mut c_void, device => c_int))?;
        memory.enter()?;
        call!(cuMemAlloc_v2(&mut memory.start => *mut u64, size => usize))?;
        Ok(memory)
    }

    fn enter(&self) -> Result<(), String> {
        call!(cuCtxSetCurrent(self.context => *mut c_void))
    }

    /// Only the open kernel driver has these.
    pub fn dmabuf(&self, is_for_data_direct: bool) -> Result<OwnedFd, String> {
        let mut file = -1;
        let flags = if is_for_data_direct { BY_PCIE } else { 0 };
        self.enter()?;
        call!(cuMemGetHandleForAddressRange(&mut file => *mut c_int, self.start => u64, self.size => usize, AS_DMABUF => c_int, flags => u64))?;
        Ok(unsafe { OwnedFd::from_raw_fd(file) })
    }

    pub fn fill(&self, data: &[u8]) -> Result<(), String> {
        self.enter()?;
        call!(cuMemcpyHtoD_v2(self.start => u64, data.as_ptr() => *const u8, data.len() => usize))?;
        call!(cuCtxSynchronize())
    }

    pub fn read(&self, data: &mut [u8]) -> Result<(), String> {
        self.enter()?;
        call!(cuMemcpyDtoH_v2(data.as_mut_ptr() => *mut u8, self.start => u64, data.len() => usize))
    }
}

impl Drop for GpuMemory {
    fn drop(&mut self) {
        _ = self.enter().and_then(|()| call!(cuMemFree_v2(self.start => u64)));
    }
}
