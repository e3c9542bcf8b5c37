//! Made-up output of nccl-tests and other tools.

use std::fmt::Write;

use serde_json::{Value, json};

pub const H100: &str = "NVIDIA H100 80GB HBM3";

/// One run of nccl-tests.
#[derive(Clone)]
pub struct Run {
    pub op: String,
    pub product: String,
    pub hosts: Vec<String>,
    pub devices: Vec<usize>,
    pub gpus_per_thread: usize,
    /// The groups into which `NCCL_TESTS_SPLIT="MOD n"` cuts the ranks.
    pub groups: usize,
    /// Sizes in bytes, and times in microseconds.
    pub rows: Vec<(u64, f64)>,
    /// What the log holds above its header.
    pub before: String,
}

/// A run of 8 GiB on H100s.
pub fn run(op: &str, hosts: &str, gpus: usize, busbw: f64) -> Run {
    let run = Run {
        op: op.into(),
        product: H100.into(),
        hosts: hosts.split(' ').map(String::from).collect(),
        devices: (0..gpus).collect(),
        gpus_per_thread: 1,
        groups: 1,
        rows: Vec::new(),
        before: String::new(),
    };
    run.at(8 << 30, busbw)
}

impl Run {
    pub fn at(mut self, size: u64, busbw: f64) -> Self {
        self.rows = vec![(size, size as f64 * self.factor() / busbw / 1e3)];
        self
    }

    pub fn on(self, product: &str) -> Self {
        Self { product: product.into(), ..self }
    }

    pub fn after(mut self, line: &str) -> Self {
        writeln!(self.before, "{line}").unwrap();
        self
    }

    /// With one line of the debug log from each host.
    pub fn info(self, line: &str) -> Self {
        let said =
            |run: Self, host: &String| run.after(&format!("{host}:7:7 [0] NCCL INFO {line}"));
        self.hosts.clone().iter().fold(self, said)
    }

    /// With a debug log in which the GPUs take these NICs in equal shares.
    pub fn using(self, nics: &[&str], link: &str, has_gdr: bool) -> Self {
        let listed = nics.iter().enumerate().map(|(at, nic)| format!("[{at}]{nic}:1/{link} "));
        let listed =
            format!("NET/IB : Using {}[RO]; OOB eth0:192.0.2.1<0>", String::from_iter(listed));
        let mut run =
            self.info("NCCL version 2.27.7+cuda12.8").info(&listed).info("Using network IB");
        let (gpus, ranks) = (run.devices.len(), run.ranks().len());
        for (rank, (host, gpu)) in run.ranks().into_iter().enumerate() {
            let (peer, nic) = ((rank + gpus) % ranks, rank % gpus * nics.len() / gpus);
            run = run.after(&format!(
                "{host}:7{gpu}:8 [{gpu}] NCCL INFO Channel 0{gpu}/0 : {rank}[{gpu}] -> {peer}[{gpu}] [send] via NET/IB/{nic}{}",
                if has_gdr { "/GDRDMA" } else { "" }
            ));
        }
        run
    }

    fn ranks(&self) -> Vec<(String, usize)> {
        let of =
            |host: &String| Vec::from_iter(self.devices.iter().map(|&gpu| (host.clone(), gpu)));
        self.hosts.iter().flat_map(of).collect()
    }

    fn group_size(&self) -> usize {
        self.hosts.len() * self.devices.len() / self.groups
    }

    fn factor(&self) -> f64 {
        let ranks = self.group_size() as f64;
        match self.op.as_str() {
            "all_reduce" => 2.0 * (ranks - 1.0) / ranks,
            "broadcast" | "reduce" | "sendrecv" => 1.0,
            _ => (ranks - 1.0) / ranks,
        }
    }

    fn count(&self, size: u64) -> u64 {
        let is_whole = ["all_reduce", "broadcast", "reduce", "sendrecv"].contains(&&*self.op);
        size / 4 / if is_whole { 1 } else { self.group_size() as u64 }
    }

    fn reduction(&self) -> &str {
        if self.op.contains("reduce") { "sum" } else { "none" }
    }

    /// All up to the first row.
    pub fn head(&self) -> String {
        let (first, last) = (self.rows[0].0, self.rows[self.rows.len() - 1].0);
        let mut text = format!(
            "{}# Collective test starting: {}_perf\n# nThread 1 nGpus {} minBytes {first} maxBytes {last} \
             step: 2(factor) warmup iters: 5 iters: 20 agg iters: 1 validation: 1 graph: 0\n#\n# Using devices\n",
            self.before, self.op, self.gpus_per_thread
        );
        for (rank, (host, gpu)) in self.ranks().iter().enumerate() {
            let (group, process) = (rank % self.groups, 5000 + rank / self.gpus_per_thread);
            let bus = 0x1a + 0x11 * gpu;
            writeln!(
                text,
                "#  Rank {rank:2} Group {group:2} Pid {process} on {host} device {gpu:2} [0000:{bus:x}:00] {}",
                self.product
            )
            .unwrap();
        }
        text + "#\n#       size         count      type   redop    root     time   algbw   busbw #wrong     time   algbw   busbw #wrong\n\
                #        (B)    (elements)                               (us)  (GB/s)  (GB/s)            (us)  (GB/s)  (GB/s)\n"
    }

    pub fn log(&self) -> String {
        let mut text = self.head();
        for &(size, time) in &self.rows {
            let algbw = size as f64 / time / 1e3;
            let half = format!("{time:9.2} {algbw:7.2} {:7.2}      0", algbw * self.factor());
            let (count, reduction) = (self.count(size), self.reduction());
            writeln!(text, "{size:12} {count:13}     float {reduction:>7}      -1 {half} {half}")
                .unwrap();
        }
        text + "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 1\n"
    }

    /// As `-J` writes it: with one device for each process.
    pub fn json(&self) -> Value {
        let ranks = self.ranks().into_iter().step_by(self.gpus_per_thread).enumerate();
        let devices = ranks.map(|(rank, (host, gpu))| {
            json!({"rank": rank, "group": rank % self.groups, "pid": 5000 + rank, "hostname": host,
                   "device": gpu, "device_info": self.product})
        });
        let results = self.rows.iter().map(|&(size, time)| {
            let algbw = size as f64 / time / 1e3;
            let half = json!({"time": time, "alg_bw": algbw, "bus_bw": algbw * self.factor(), "nwrong": 0.0});
            json!({"size": size, "count": self.count(size), "type": "float", "redop": self.reduction(),
                   "root": "-1", "out_of_place": half, "in_place": half})
        });
        json!({
            "version": 3, "args": [format!("{}_perf", self.op)], "env": [], "nccl_version": 22707,
            "config": {"nthreads": 1, "ngpus": self.gpus_per_thread, "devices": Vec::from_iter(devices)},
            "results": Vec::from_iter(results), "out_of_bounds": {"count": 0, "okay": "true"}, "errors": []
        })
    }
}

/// `nvidia-smi topo -m` with no legend, for two sockets. Each NIC shares a switch with a GPU.
pub fn matrix(gpus: usize, nvlink: &str, nics_beside: &[usize]) -> String {
    let places: Vec<usize> = (0..gpus).chain(nics_beside.iter().copied()).collect();
    let name = |at: usize| if at < gpus { format!("GPU{at}") } else { format!("NIC{}", at - gpus) };
    let cell = |a: usize, b: usize| {
        if a == b {
            " X "
        } else if a < gpus && b < gpus {
            nvlink
        } else if places[a] == places[b] {
            "PIX"
        } else if 2 * places[a] / gpus == 2 * places[b] / gpus {
            "NODE"
        } else {
            "SYS"
        }
    };
    let all = || 0..places.len();
    let mut text = format!(
        "\t{}\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\n",
        Vec::from_iter(all().map(name)).join("\t")
    );
    for row in all() {
        let cells = Vec::from_iter(all().map(|column| cell(row, column))).join("\t");
        let affinity = ["\t0-31\t0\t\tN/A", "\t32-63\t1\t\tN/A", ""]
            [if row < gpus { 2 * row / gpus } else { 2 }];
        writeln!(text, "{}\t{cells}{affinity}", name(row)).unwrap();
    }
    text
}

pub fn ibstat(nics: usize, rate: u32) -> String {
    let one = |nic| {
        format!(
            "CA 'mlx5_{nic}'\n\tNumber of ports: 1\n\tPort 1:\n\t\tState: Active\n\t\tPhysical state: LinkUp\n\
             \t\tRate: {rate}\n\t\tLink layer: InfiniBand\n"
        )
    };
    (0..nics).map(one).collect()
}

/// One switch, and hosts with so many NDR ports each.
pub fn ibnetdiscover(hosts: &[(&str, usize)]) -> String {
    let mut switch =
        "Switch\t65 \"S-000000000000aa00\"\t\t# \"leaf1\" enhanced port 0 lid 1 lmc 0\n".to_owned();
    let mut adapters = String::new();
    let ports = hosts.iter().flat_map(|&(host, ports)| (0..ports).map(move |nic| (host, nic)));
    for ((host, nic), port) in ports.zip(1..) {
        let (guid, lid) = (0x1000 + 16 * port, port + 1);
        let described = if host == "localhost" {
            "localhost HCA-1".into()
        } else {
            format!("{host} mlx5_{nic}")
        };
        writeln!(
            switch,
            "[{port}]\t\"H-{guid:016x}\"[1]({guid:x}) \t\t# \"{described}\" lid {lid} 4xNDR"
        )
        .unwrap();
        writeln!(
            adapters,
            "\nCa\t1 \"H-{guid:016x}\"\t\t# \"{described}\"\n[1]({guid:x}) \t\"S-000000000000aa00\"[{port}]\t\t# lid {lid} lmc 0 \"leaf1\" lid 1 4xNDR"
        )
        .unwrap();
    }
    switch + &adapters
}
