// opmeter for C and C++ executors: link with libopmeter.so. Generated from capi/: do not edit.
// SPDX-License-Identifier: MIT OR Apache-2.0
//
// A function that returns int32_t gives OPMETER_OK or OPMETER_FAILED, and one that returns a pointer
// gives null on a failure. opmeter_last_error() then says why. A pointer that is passed in must be
// null or live. Text is UTF-8, ends with a zero byte, and is copied.
#ifndef OPMETER_H
#define OPMETER_H

#include "opmeter_plugin.h"

// OpmeterFunctionOptions options = OPMETER_FUNCTION_DEFAULTS;
#define OPMETER_FUNCTION_DEFAULTS {sizeof(OpmeterFunctionOptions), NULL, 10, 1, 5, 0, 0, 1, 0, NULL}
