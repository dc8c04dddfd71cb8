//! The verbs backend on the imitated hardware of `harness/lab/quirks`.

mod commands;
mod conformance;
mod faults;
mod memory;
mod queue_pairs;

const MLX5: &str = "mlx5";
const IRDMA_ROCE: &str = "irdma-roce";
const IRDMA_IWARP: &str = "irdma-iwarp";
const BNXT_RE: &str = "bnxt_re";
const CXGB4: &str = "cxgb4";
const ERDMA: &str = "erdma";
const OLD_LIBIBVERBS: &str = "old-libibverbs";

const IWARP: [&str; 3] = [IRDMA_IWARP, CXGB4, ERDMA];
