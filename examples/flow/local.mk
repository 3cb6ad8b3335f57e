noinst_PROGRAMS += examples/flow/flow
examples_flow_flow_SOURCES = examples/flow/flow.c
examples_flow_flow_LDADD = libtenon.la
