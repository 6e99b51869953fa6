#include "cache.h"
#include "dispatcher.h"
#include "generator.h"
#include "once.h"
#include "recursion.h"
#include "resume.h"
#include "site.h"
#include "tools.h"

static void fill(nanobind::module_ module) {
    using namespace graphlift;
    module.doc() = "Frames, generators, call dispatch and the recursion limit.";
    // Caches keep these functions until the process ends. That is no leak to report to users.
    nb::set_leak_warnings(false);
    bind_slots(module);
    bind_generators(module);
    bind_resume(module);
    bind_sites(module);
    bind_cache(module);
    bind_dispatcher(module);
    bind_recursion(module);
    bind_tools(module);
}

GRAPHLIFT_MODULE(_runtime, fill)
