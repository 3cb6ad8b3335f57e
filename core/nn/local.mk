pkginclude_HEADERS += include/tenon/collective.h include/tenon/loss.h include/tenon/nn.h include/tenon/optim.h \
	include/tenon/random.h
