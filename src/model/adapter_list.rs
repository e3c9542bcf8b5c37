//! The value of `NCCL_IB_HCA`: the devices, or their ports, that NCCL is to use or to leave.
//! The rules are those of NCCL 2.30, src/transport/net_ib/init.cc.

#[derive(Clone, Copy)]
pub struct AdapterList<'a> {
    /// Each is `DEVICE` or `DEVICE:PORT`, with commas between them.
    pub entries: &'a str,
    /// It began with `^`, and lists what is not to be used.
    pub excludes: bool,
    /// It went on with `=`, and an entry is a whole name. Otherwise it is the start of one.
    pub is_exact: bool,
}

impl<'a> AdapterList<'a> {
    pub fn of(setting: &'a str) -> Self {
        let list = setting.trim_start_matches('^');
        Self {
            entries: list.trim_start_matches('='),
            excludes: setting.starts_with('^'),
            is_exact: list.starts_with('='),
        }
    }

    /// Whether an entry is for this device, and for this port of it if that is known.
    pub fn lists(self, device: &str, port: Option<u8>) -> bool {
        self.entries.split(',').any(|entry| {
            let mut parts = entry.trim().split(':');
            let name = parts.next().unwrap_or_default();
            let listed_port = parts.next().filter(|own| !own.is_empty());
            let has_port = listed_port.zip(port).is_none_or(|(own, port)| own.parse() == Ok(port));
            let has_name = if self.is_exact { device == name } else { device.starts_with(name) };
            !name.is_empty() && has_name && has_port
        })
    }

    pub fn allows(self, device: &str, port: Option<u8>) -> bool {
        self.lists(device, port) != self.excludes
    }
}
