// Declared for PopLibs' own headers.
#pragma once

namespace poplar {

class VertexIntrospector;

} // namespace poplar
