// The real stack. No limit of Python's protects it once the user has raised that limit.
#pragma once

#include <Python.h>

#include <algorithm>
#include <cstdint>

#if defined(__linux__) || defined(__APPLE__)
#include <pthread.h>
#endif
#if defined(__linux__) && !defined(__GLIBC__)
#include <sys/auxv.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstring>
#endif
#if defined(_MSC_VER)
#include <intrin.h>
#endif
#if defined(_WIN32)
// Declared here, since the macros of <windows.h> would reach every file.
extern "C" __declspec(dllimport) void __stdcall GetCurrentThreadStackLimits(uintptr_t *low,
                                                                            uintptr_t *high);
#endif

namespace graphlift {

class Stack {
  public:
    static const Stack &of_this_thread() {
        static thread_local Stack stack;
        return stack;
    }

    // The bytes left, or SIZE_MAX on a stack that we don't know, such as a fiber's.
    size_t room() const {
        // Not a local's address: a sanitizer keeps those elsewhere.
#if defined(_MSC_VER)
        void *here = _AddressOfReturnAddress();
#else
        void *here = __builtin_frame_address(0);
#endif
        size_t room = reinterpret_cast<uintptr_t>(here) - bottom_;
        return room < size_ ? room : SIZE_MAX;
    }

    // False, with RecursionError set, if it is nearly full. A call that `finishes` work which was
    // begun further up may use half of the reserve, so that the program's handlers still run.
    bool admits(bool finishes) const {
        if (room() >= reserve_ >> finishes)
            return true;
        PyErr_SetString(PyExc_RecursionError,
                        "maximum recursion depth exceeded: the C stack is nearly full");
        return false;
    }

  private:
    Stack() {
#if defined(__linux__)
        pthread_attr_t attributes;
        if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
            void *bottom;
            if (pthread_attr_getstack(&attributes, &bottom, &size_) == 0)
                bottom_ = reinterpret_cast<uintptr_t>(bottom);
            pthread_attr_destroy(&attributes);
        }
#if !defined(__GLIBC__)
        if (size_ && gettid() == getpid())
            extend_to_limit();
#endif
#elif defined(_WIN32)
        uintptr_t top;
        GetCurrentThreadStackLimits(&bottom_, &top);
        size_ = top - bottom_;
#elif defined(__APPLE__)
        size_ = pthread_get_stacksize_np(pthread_self());
        bottom_ = reinterpret_cast<uintptr_t>(pthread_get_stackaddr_np(pthread_self())) - size_;
#endif
        reserve_ = std::min(size_t(256) << 10, size_ / 2);
    }

#if defined(__linux__) && !defined(__GLIBC__)
    // For the first thread musl reports only the pages that have been touched so far. The stack
    // may grow to its resource limit, counted from its very top, where the program's path is.
    void extend_to_limit() {
        auto *path = reinterpret_cast<const char *>(getauxval(AT_EXECFN));
        uintptr_t start = bottom_ + size_, page = getauxval(AT_PAGESZ);
        rlimit limit;
        if (!path || getrlimit(RLIMIT_STACK, &limit) != 0)
            return;
        uintptr_t top = (reinterpret_cast<uintptr_t>(path) + std::strlen(path) + page) & -page;
        if (limit.rlim_cur >= top) {
            bottom_ = size_ = 0;                   // Unlimited.
        } else if (top - start < limit.rlim_cur) { // Not so in a child that a thread has forked.
            bottom_ = top - limit.rlim_cur;
            size_ = start - bottom_;
        }
    }
#endif

    uintptr_t bottom_ = 0;
    size_t size_ = 0;    // Zero where the platform doesn't say.
    size_t reserve_ = 0; // Left for whatever runs between two checks.
};

} // namespace graphlift
