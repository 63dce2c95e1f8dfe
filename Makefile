VENV ?= .venv
MOUNTPOINT ?= $(HOME)/gfs
APT_INSTALL ?= .ci/apt-install
PYTEST_FLAGS ?= --numprocesses 3 --dist loadfile  # most tests wait more than they work

# Where `make install` puts things. The units name these paths.
LIBRARY := /usr/local/lib/gfsfuse
DOWNLOADED_PYTHON := /usr/local/lib/gfsfuse-python
UNITS := /usr/local/lib/systemd/system

RUN_PACKAGES := fuse3 libfuse3-dev pkg-config gcc libc6-dev python3-venv python3-dev attr
TEST_PACKAGES := etcd-server chromium systemd acl e2fsprogs git rsync xz-utils

ifneq ($(words $(VENV)),1)
$(error VENV must be one path without spaces)
endif

PYTHON_VERSION := $(strip $(file < .python-version))
BIN := $(VENV)/bin
NATIVE := $(addprefix gfsfuse/mount/native/,hooks.c hooks.cdef build.py)
PROTOC := $(BIN)/python -m grpc_tools.protoc -Iproto $(wildcard proto/gfs_proto/*.proto)

export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: help up test check check-stubs stubs install uninstall run-packages test-packages FORCE
.NOTPARALLEL:

help:
	@echo 'make up          run a whole cluster here, mounted on MOUNTPOINT=$(MOUNTPOINT)'
	@echo 'make test        run the checks and the tests; `make check` runs the checks alone'
	@echo 'make stubs       regenerate the protobuf stubs'
	@echo 'make install     as root: install the commands, systemd units and C header'
	@echo 'make uninstall   as root: remove them, leaving data and settings'

up: $(VENV)/.run
	@[ -e "$(MOUNTPOINT)" ] || mkdir -p "$(MOUNTPOINT)"
	exec $(BIN)/gfs up "$(MOUNTPOINT)"

# The tests start hundreds of processes. Under PYTHONDONTWRITEBYTECODE, each would compile the source again.
test: test-packages check
	$(BIN)/python -m compileall -q gfsfuse server proto
	$(BIN)/pytest $(PYTEST_FLAGS)

check: check-stubs
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

stubs: $(VENV)/.dev
	$(PROTOC) --python_out=proto --pyi_out=proto

check-stubs: $(VENV)/.dev
	@fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && \
	$(PROTOC) --python_out="$$fresh" --pyi_out="$$fresh" && \
	for stub in "$$fresh"/gfs_proto/* proto/gfs_proto/*_pb2.py*; do \
	    name=gfs_proto/$${stub##*/}; \
	    cmp -s "$$fresh/$$name" "proto/$$name" || { echo "proto/$$name is stale; run make stubs"; exit 1; }; \
	done

run-packages:
	@$(APT_INSTALL) $(RUN_PACKAGES)

test-packages:
	@$(APT_INSTALL) $(RUN_PACKAGES) $(TEST_PACKAGES)

$(VENV)/pyvenv.cfg: FORCE | run-packages
	@.ci/create-venv $(PYTHON_VERSION) "$(VENV)"

$(VENV)/.run: pyproject.toml $(NATIVE) $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable .
	@pwd -P > $@

$(VENV)/.dev: pyproject.toml $(NATIVE) $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@pwd -P > $(VENV)/.run && touch $@

# The new environment is built beside the installed one, so that a failed upgrade leaves that one working.
install: STAGING = $(shell realpath --canonicalize-missing "$(DESTDIR)$(LIBRARY).new")
install: run-packages
	@python=$$(.ci/find-python $(PYTHON_VERSION) --system $(if $(DESTDIR),,$(DOWNLOADED_PYTHON))) && \
	echo "Installing with $$python" && umask 022 && "$$python" -m venv --clear "$(STAGING)"
	umask 022 && "$(STAGING)/bin/python" -m pip install --quiet .
	find "$(STAGING)/bin" -maxdepth 1 -type f -exec sed -i 's|$(STAGING)|$(LIBRARY)|g' {} +
	rm -rf "$(DESTDIR)$(LIBRARY)" && mv "$(STAGING)" "$(DESTDIR)$(LIBRARY)"
	umask 022 && mkdir -p "$(DESTDIR)/usr/local/bin" "$(DESTDIR)/sbin" "$(DESTDIR)/etc/gfs"
	ln -sf $(LIBRARY)/bin/gfs "$(DESTDIR)/usr/local/bin/gfs"
	ln -sf $(LIBRARY)/bin/mount.gfs "$(DESTDIR)/sbin/mount.gfs"
	install -D -m 644 -t "$(DESTDIR)/usr/local/include" gfsfuse/mount/include/gfs.h
	install -D -m 644 -t "$(DESTDIR)$(UNITS)" systemd/*.service
	for file in master chunkserver mount; do \
	    settings="$(DESTDIR)/etc/default/gfs-$$file"; \
	    [ -e "$$settings" ] || install -D -m 644 "systemd/$$file.env" "$$settings" || exit; \
	done
ifeq ($(DESTDIR),)
	getent passwd gfs >/dev/null || useradd --system --user-group --home-dir /var/lib/gfs --shell /usr/sbin/nologin gfs
	chown --recursive gfs: /etc/gfs
	[ ! -d /run/systemd/system ] || systemctl daemon-reload
endif

uninstall:
ifeq ($(DESTDIR),)
	[ ! -d /run/systemd/system ] || systemctl stop 'gfs-mount@*' 'gfs-chunkserver@*' 'gfs-master*'
	rm -f /etc/systemd/system/*.wants/gfs-master.service /etc/systemd/system/*.wants/gfs-chunkserver@*.service \
	    /etc/systemd/system/*.wants/gfs-mount@*.service
endif
	rm -rf "$(DESTDIR)$(LIBRARY)" "$(DESTDIR)$(LIBRARY).new" "$(DESTDIR)$(DOWNLOADED_PYTHON)"
	rm -f "$(DESTDIR)/usr/local/bin/gfs" "$(DESTDIR)/sbin/mount.gfs" "$(DESTDIR)/usr/local/include/gfs.h" \
	    $(patsubst systemd/%,"$(DESTDIR)$(UNITS)/%",$(wildcard systemd/*.service))
	@echo 'Left in place: /var/lib/gfs (data), /etc/gfs (credentials), /etc/default/gfs-*, and the user gfs.'
