# Trains a small GPT-2 over four simulated IPUs to continue sequences such as 7 9 11 13.
# `passmgr plugins NAME` lists a pass's options, and --var NAME=VALUE sets a variable.

variable "ipus" { default = 4 }
variable "updates" { default = 70 }

model {
  path        = "model.onnx"
  micro_batch = 4
}

data {
  path       = "train.npz"
  validation = "validation.npz"
}

target {
  chip = "gc200"
  ipus = var.ipus
}

run { updates = var.updates }

# Passes run in the order written. These two turn inference into training.
pass "autodiff" {
  loss       = "cross_entropy"
  prediction = "logits"
  target     = "target"
  validation = true
}

pass "optimizer" {
  kind         = "adamw"
  lr           = 0.01
  beta2        = 0.95
  warmup       = 4
  accumulation = 16 # micro-batches in each update
}

# These change where and when things are computed, and not the results.
pass "partition" {}               # spread the layers over the IPUs
pass "batchserial" { factor = 2 } # work on half a micro-batch at a time
pass "pipeline" {}                # keep all the IPUs busy at once
pass "exchange" {}                # merge transfers to and from the host

backend "model" {}
