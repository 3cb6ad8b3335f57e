EXTRA_DIST += tests/resnet/resnet.sh tests/resnet/data
if WITH_RESNET
TESTS += tests/resnet/resnet.sh
endif
