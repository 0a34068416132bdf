format = 1

variable "updates" { default = 5 }
variable "resume" { default = null }

model { path = "model.ir" }

data {
  path       = "data.npz"
  validation = "data.npz"
}

run {
  updates = var.updates
  resume  = var.resume
  seed    = 7
}

pass "precision" { loss_scale_growth = 2 }

pass "autodiff" {
  loss       = "mse"
  validation = true
}

pass "optimizer" {
  kind         = "adamw"
  lr           = 0.1
  warmup       = 3
  accumulation = 2
}

backend "model" {}
