#pragma once

// ProcessGroupGloo.hpp includes this and uses nothing from it. See gloo/context.h.
