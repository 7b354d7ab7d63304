PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed
# A real lite interpreter with XNNPACK, a browser and its software GPU, MediaPipe's GL, and what the rig needs.
DEBIAN_PACKAGES := python3-torch python3-pil chromium gcc libc6-dev mksh toybox iproute2 openssh-client \
	libegl1 libgles2 libvulkan1 qemu-user libc6-arm64-cross libstdc++6-arm64-cross \
	$(if $(shell command -v npm),,npm)
WEB_RUNTIME := $(VENV)/node_modules/onnxruntime-web
RIG := PATH="$(abspath $(BIN)):$$PATH" tests/android/rig/run

.PHONY: install system-packages test test-android phone-rig lint demo reference bench

install: $(INSTALLED)

# torch goes first and alone, so that no other package chooses its build. timm, which checks
# our reading of donors, comes without torchvision, which would choose another.
# MediaPipe, which checks our metadata, comes without its older flatbuffers and its sound library.
$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt torch
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[all,dev]'
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --no-deps timm mediapipe
	touch $@

system-packages:
	@if dpkg -s $(DEBIAN_PACKAGES) >/dev/null 2>&1; then :; \
	elif [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
		apt-get update -qq && DEBIAN_FRONTEND=noninteractive \
		apt-get install -qq --no-install-recommends $(DEBIAN_PACKAGES) >/dev/null; \
	else echo "Some tests need these Debian packages: $(DEBIAN_PACKAGES)" >&2; fi

# It runs the web page in a winner's README.
$(WEB_RUNTIME): | install system-packages
	npm install --silent --no-save --ignore-scripts --prefix $(VENV) onnxruntime-web@1.31.1

test: install system-packages $(WEB_RUNTIME)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal

# The first run fills the rig's cache. Each worker then has a rig of its own, and there are more
# workers than cores, since many of these tests wait for a timeout.
test-android: install system-packages
	$(RIG) true
	OMP_NUM_THREADS=1 PATH="$(abspath $(BIN)):$$PATH" python -m pytest tests/android \
		--dist loadgroup --tx '3*popen//python=tests/android/rig/run python'

export CMD
phone-rig: install system-packages
	$(RIG) bash -c "$${CMD:-bash}"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports

demo: install
	$(BIN)/lutnas demo

reference: install
	$(BIN)/python docs/write_reference.py

bench: install system-packages
	PATH="$(abspath $(BIN)):$$PATH" python benchmarks/write_page.py $(ONLY)
