// The library's one include. It is plain C++11: the sketch supplies the pins, the clock and the serial port.
#pragma once

#include "servoloop/link.h"
#include "servoloop/quadrature.h"
