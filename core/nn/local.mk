pkginclude_HEADERS += include/tenon/loss.h include/tenon/nn.h include/tenon/optim.h \
	include/tenon/random.h
