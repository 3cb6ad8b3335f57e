NAME = @NAME@
TENON ?= tenon
PKG_CONFIG ?= pkg-config
CFLAGS ?= -O3 -g -Wall -Wextra

# A plugin needs Tenon's header but not its library, and exports one symbol.
tenon-$(NAME).so: $(wildcard *.c *.h)
	@$(PKG_CONFIG) --print-errors --exists tenon
	$(CC) -std=gnu11 -shared -fPIC -fvisibility=hidden $$($(PKG_CONFIG) --cflags tenon) \
		$(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -Wl,--no-undefined -o $@ $(filter %.c,$^) $(LDLIBS) -lm

check: tenon-$(NAME).so
	TENON_BACKEND_PATH="$(CURDIR)" $(TENON) conform --backend $(NAME) $(CONFORM_FLAGS)

install: tenon-$(NAME).so
	install -D -t "$(DESTDIR)$$($(PKG_CONFIG) --variable=backenddir tenon)" $<

clean:
	rm -f tenon-$(NAME).so

.PHONY: check install clean
