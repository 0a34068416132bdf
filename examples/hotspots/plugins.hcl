# Build the plugin with `go build .`, then run `passmgr compile --log-level debug`.

model {
  path        = "../../testdata/large/resnet50.onnx"
  micro_batch = 4
}

plugin "hotspots" { path = "./hotspots" }
pass "schedule" {}
pass "hotspots" {}
