# `tenon new-backend` carries these files and writes them out; project.mk becomes the Makefile.
EMBEDDED += \
	backends/template/README.md \
	backends/template/element.c \
	backends/template/kernels.c \
	backends/template/kernels.h \
	backends/template/plugin.c \
	backends/template/project.mk \
	backends/template/scalar.c
