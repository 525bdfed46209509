//! The processors and the memory of a Linux host.

use salt_proto::{Map, Value};

use crate::runtime::text::read_lossy;

/// Blocks.
pub(super) fn collect() -> Map {
    let [cpuinfo, meminfo] = ["/proc/cpuinfo", "/proc/meminfo"].map(read_lossy);
    let mut grains = processors(&cpuinfo.unwrap_or_default());
    grains.extend(memory(&meminfo.unwrap_or_default()));
    grains
}

fn fields(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().filter_map(|line| {
        let mut parts = line.split(':').map(str::trim);
        parts.next().zip(parts.next())
    })
}

/// Each architecture names these fields in its own way.
fn processors(cpuinfo: &str) -> Map {
    let (mut count, mut model, mut flags) = (0_u32, "Unknown", "");
    for (name, value) in fields(cpuinfo) {
        match name {
            "processor" => count = count.saturating_add(1),
            "# processors" => count = value.parse().unwrap_or(count),
            "vendor_id" | "model name" | "cpu" => model = value,
            "Processor" => (model, count) = (value.split('-').next().unwrap_or(value), 1),
            "flags" | "Features" => flags = value,
            _ => {}
        }
    }
    let flags: Value = flags.split_whitespace().collect();
    Map::new().with("num_cpus", count).with("cpu_model", model).with("cpu_flags", flags)
}

/// In MiB.
fn memory(meminfo: &str) -> Map {
    let size = |wanted| {
        let (_, size) = fields(meminfo).find(|(name, _)| *name == wanted)?;
        Some(size.split_whitespace().next()?.parse::<u64>().ok()? / 1024)
    };
    let sizes = [("mem_total", size("MemTotal")), ("swap_total", size("SwapTotal"))];
    sizes.into_iter().map(|(name, size)| (name, size.unwrap_or(0))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn processors_are_counted_on_each_architecture() {
        let summary =
            |text| processors(text).iter().map(|(_, it)| it.to_string()).collect::<Vec<_>>();
        let arm = "processor\t: 0\nFeatures\t: fp asimd\n\nprocessor\t: 1\nFeatures\t: fp asimd\n";
        assert_eq!(summary(arm), ["2", r#""Unknown""#, r#"["fp", "asimd"]"#]);
        let s390 = "vendor_id       : IBM/S390\n# processors    : 4\nprocessor 0: version = FF\n";
        assert_eq!(summary(s390), ["4", r#""IBM/S390""#, "[]"]);
    }
}
