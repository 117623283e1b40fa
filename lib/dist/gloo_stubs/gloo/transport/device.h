#pragma once

// Stands in for Gloo's header. See gloo/context.h.

namespace gloo::transport {

class Device;
class UnboundBuffer {};

}  // namespace gloo::transport
