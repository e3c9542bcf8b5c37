//! The kinds of run whose errors are alike, and so share a range.

use crate::base::names::names;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkClass {
    NvSwitch,
    /// Inside a node that has no NVSwitch.
    Direct,
    InfiniBand,
    Ethernet,
    Tcp,
}

names!(LinkClass {
    NvSwitch => "nvswitch",
    Direct => "direct",
    InfiniBand => "ib",
    Ethernet => "ethernet",
    Tcp => "tcp",
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpClass {
    Collective,
    Messages,
}

names!(OpClass { Collective => "collective", Messages => "messages" });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SizeClass {
    Small,
    Middle,
    Large,
}

names!(SizeClass { Small => "small", Middle => "middle", Large => "large" });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BandKind {
    pub link: LinkClass,
    pub op: OpClass,
    pub size: SizeClass,
}

impl BandKind {
    pub fn all() -> impl Iterator<Item = Self> {
        let mut all = Vec::new();
        for (_, link) in LinkClass::NAMES {
            for (_, op) in OpClass::NAMES {
                all.extend(SizeClass::NAMES.map(|(_, size)| Self { link, op, size }));
            }
        }
        all.into_iter()
    }

    pub fn key(self) -> String {
        format!("{} {} {}", self.link, self.op, self.size)
    }
}
