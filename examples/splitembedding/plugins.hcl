# BERT-base on one IPU. Build the plugin with `go build .`, then compare
#   passmgr compile
#   passmgr compile --var max_bytes=1000000000

variable "max_bytes" { default = 4194304 }

model {
  path        = "../../testdata/large/bert_base.onnx"
  micro_batch = 4
}

plugin "splitembedding" { path = "./splitembedding" }
pass "splitembedding" { max_bytes = var.max_bytes }
pass "exchange" {}
