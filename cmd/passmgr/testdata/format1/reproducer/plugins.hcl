format = 1

model {
  path = "before.ir"
}

target {
  chip = "gc200"
  ipus = 1
}

plugin "samples" {}

pass "faulty" {}

pass "programs" {}

pass "schedule" {}
