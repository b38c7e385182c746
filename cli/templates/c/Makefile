CFLAGS ?= -std=c99 -O2 -Wall -Wextra

libPLUGIN_NAME.so: collector.c opmeter_plugin.h
	$(CC) $(CFLAGS) -shared -fPIC collector.c -o $@

test: test.c collector.c opmeter_plugin.h
	$(CC) $(CFLAGS) test.c -o run-test && ./run-test

.PHONY: test
