// Poplar's exceptions. Each one's `type` is the name of its class.
#pragma once

#include <stdexcept>
#include <string>

namespace poplar {

struct poplar_error : std::runtime_error {
  std::string type = "poplar_error";
  explicit poplar_error(const std::string &message) : std::runtime_error(message) {}
};

#define TESTSDK_ERROR(Name, Base)                                                                            \
  struct Name : Base {                                                                                       \
    explicit Name(const std::string &message) : Base(message) { type = #Name; }                              \
  }
TESTSDK_ERROR(control_program_error, poplar_error);
TESTSDK_ERROR(file_load_error, poplar_error);
TESTSDK_ERROR(graph_connection_error, poplar_error);
TESTSDK_ERROR(graph_object_creation_error, poplar_error);
TESTSDK_ERROR(graph_program_compilation_error, poplar_error);
TESTSDK_ERROR(index_error, poplar_error);
TESTSDK_ERROR(invalid_machine_model, poplar_error);
TESTSDK_ERROR(invalid_option, poplar_error);
TESTSDK_ERROR(invalid_tile_mapping, poplar_error);
TESTSDK_ERROR(missing_perf_estimate, poplar_error);
TESTSDK_ERROR(parse_error, poplar_error);
TESTSDK_ERROR(stream_connection_error, poplar_error);
TESTSDK_ERROR(stream_memory_allocation_error, poplar_error);
TESTSDK_ERROR(tensor_creation_error, poplar_error);
TESTSDK_ERROR(type_error, poplar_error);
TESTSDK_ERROR(unknown_field, poplar_error);
TESTSDK_ERROR(unknown_vertex_type, poplar_error);
TESTSDK_ERROR(runtime_error, poplar_error);
TESTSDK_ERROR(application_runtime_error, runtime_error);
TESTSDK_ERROR(system_runtime_error, runtime_error);
TESTSDK_ERROR(unrecoverable_runtime_error, system_runtime_error);
#undef TESTSDK_ERROR

struct graph_memory_allocation_error : poplar_error {
  std::string profilePath;
  explicit graph_memory_allocation_error(const std::string &message) : poplar_error(message) {
    type = "graph_memory_allocation_error";
  }
};

enum class RecoveryAction { IPU_RESET, PARTITION_RESET, FULL_RESET };

class recoverable_runtime_error : public system_runtime_error {
public:
  recoverable_runtime_error(RecoveryAction action, const std::string &message)
      : system_runtime_error(message), recovery(action) {
    type = "recoverable_runtime_error";
  }
  RecoveryAction getRecoveryAction() const { return recovery; }

private:
  RecoveryAction recovery;
};

} // namespace poplar
