pkginclude_HEADERS += include/tenon/batch.h include/tenon/collective.h include/tenon/head.h \
	include/tenon/loss.h include/tenon/nn.h include/tenon/optim.h include/tenon/random.h
libcore_la_SOURCES += \
	core/nn/batch.h core/nn/batch_loss.c core/nn/collate.c \
	core/nn/clip.c core/nn/clip.h \
	core/nn/head.c core/nn/layout.c core/nn/layout.h \
	core/nn/channels.c core/nn/layers.c \
	core/nn/optimizer.c core/nn/optimizer.h core/nn/step.c
