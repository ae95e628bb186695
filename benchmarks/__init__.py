"""Commands that measure speed, memory and statistical claims. None is part of CI."""
