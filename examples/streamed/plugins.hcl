# Trains BERT-large on one IPU. Its weights, gradients and optimizer state come to
# 6 GB, and the chip has under 1, so it fits only when streamed from remote memory.
# The model file has no weight values: use `passmgr compile`, not `run`.

variable "remote" { default = ["weights", "optimizer_state", "accumulators", "activations"] }
variable "phases" { default = 24 }
variable "schedule" { default = "overlap_on_compute" }

model {
  path        = "../../testdata/large/bert_large.onnx"
  micro_batch = 32 # each load of a weight serves this many samples
}

target {
  chip     = "bow"
  io_tiles = 32 # these move data while the other tiles compute
}

pass "precision" { to = "float16" }

pass "autodiff" {
  loss   = "cross_entropy"
  target = "target"
}

pass "optimizer" {
  kind         = "adamw"
  lr           = 0.0001
  accumulation = 16
}

# Keep only each layer's input for the backward pass, so that less has to be moved.
pass "recompute" {}

# Run a layer or so at a time. Each phase loads its weights, and stores what later phases need.
pass "offload" {
  tensors = var.remote
  phases  = var.phases
}

# Within a phase, work on eight samples at a time, and load the next eight meanwhile.
pass "batchserial" {
  factor   = 4
  schedule = var.schedule
}

# Layers and slices share their code.
pass "outline" {}

# What code is left is loaded a phase at a time too.
pass "offload" { code = true }

# Every transfer pays for a sync with the host, so merge them.
pass "exchange" {}
