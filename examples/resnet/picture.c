#include "examples/resnet/picture.h"
#include "examples/common/files.h"

#include <magick/api.h>
#include <stdlib.h>

enum { MOST_PIXELS = 1 << 28 };

/* A file such as an SVG may name other files, addresses or programs. */
static MagickPassFail deny_access(const ConfirmAccessMode mode, const char *path,
                                  ExceptionInfo *exception) {
    (void)mode;
    ThrowException(exception, FileOpenError, "it needs another file or a program", path);
    return MagickFail;
}

/* The data of a PNG's eXIf chunk, or NULL. A chunk is its size, its name, its data and a checksum.
 */
static const uint8_t *find_png_exif(const uint8_t *file, size_t length, size_t *out_size) {
    enum { SIGNATURE = 8, HEADER = 8, FRAME = 12 };
    for (size_t at = SIGNATURE; at + FRAME <= length; at += FRAME + *out_size) {
        const uint8_t *chunk = file + at;
        *out_size = (size_t)chunk[0] << 24 | chunk[1] << 16 | chunk[2] << 8 | chunk[3];
        if (memcmp(chunk + 4, "eXIf", 4) == 0 && *out_size <= length - at - FRAME) {
            return chunk + HEADER;
        }
    }
    return NULL;
}

/* GraphicsMagick takes the orientation only from EXIF data that is framed as a JPEG's is. */
static OrientationType find_orientation(Image *image, const char *bytes, size_t length) {
    static const char frame[] = "Exif\0";
    size_t size = 0;
    const uint8_t *exif = strcmp(image->magick, "PNG") == 0
                              ? find_png_exif((const uint8_t *)bytes, length, &size)
                              : GetImageProfile(image, "EXIF", &size);
    uint8_t *framed = exif && !image->orientation ? malloc(sizeof frame + size) : NULL;
    if (!framed) {
        return image->orientation;
    }
    memcpy(mempcpy(framed, frame, sizeof frame), exif, size);
    SetImageProfile(image, "EXIF", framed, sizeof frame + size);
    free(framed);
    const ImageAttribute *tag = GetImageAttribute(image, "EXIF:Orientation");
    return tag && tag->value ? (OrientationType)strtol(tag->value, NULL, 10) : UndefinedOrientation;
}

/* Whether a JPEG's end marker follows its application segments, whose thumbnails have their own. */
static bool has_jpeg_end(const uint8_t *file, size_t length) {
    size_t at = 2;
    while (at + 4 <= length && file[at] == 0xff && file[at + 1] >> 4 == 0xe) {
        at += 2 + (size_t)(file[at + 2] << 8 | file[at + 3]);
    }
    return at < length && memmem(file + at, length - at, "\xff\xd9", 2);
}

/* The decoder only warns of a JPEG that is cut short, and makes up the rest. It also warns of two
 * habits of cameras that lose nothing, and then of nothing else. */
static bool is_damaged(const ExceptionInfo *exception, const char *bytes, size_t length) {
    if (exception->severity != CorruptImageWarning) {
        return exception->severity >= ErrorException;
    }
    const char *reason = exception->reason ? exception->reason : "";
    const bool is_harmless =
        strstr(reason, "extraneous bytes") || strstr(reason, "Invalid SOS parameters");
    return !is_harmless || !has_jpeg_end((const uint8_t *)bytes, length);
}

static Image *decode(const char *bytes, size_t length, ExceptionInfo *exception) {
    ImageInfo *request = CloneImageInfo(NULL);
    request->subrange = 1; /* the first frame */
    Image *stored = BlobToImage(request, bytes, length, exception);
    DestroyImageInfo(request);
    if (!stored) {
        return NULL;
    }
    GetImageException(stored, exception);
    Image *upright =
        is_damaged(exception, bytes, length)
            ? NULL
            : AutoOrientImage(stored, find_orientation(stored, bytes, length), exception);
    DestroyImageList(stored);
    return upright;
}

static tn_status export_pixels(Image *image, ExceptionInfo *exception, picture *out_picture) {
    uint8_t *pixels = malloc(image->rows * image->columns * COLOURS);
    if (!pixels || !TransformColorspace(image, RGBColorspace) ||
        !DispatchImage(image, 0, 0, image->columns, image->rows, "RGB", CharPixel, pixels,
                       exception)) {
        free(pixels);
        return out_of_memory();
    }
    *out_picture = (picture){(int64_t)image->rows, (int64_t)image->columns, pixels};
    return NULL;
}

tn_status picture_read(const char *path, picture *out_picture) {
    char *bytes;
    size_t length;
    TN_TRY(file_read(path, &bytes, &length));
    ExceptionInfo exception;
    InitializeMagickEx(NULL, MAGICK_OPT_NO_SIGNAL_HANDER, NULL);
    SetMagickResourceLimit(PixelsResource, MOST_PIXELS);
    MagickSetConfirmAccessHandler(deny_access);
    GetExceptionInfo(&exception);
    Image *image = decode(bytes, length, &exception);
    tn_status status =
        image ? export_pixels(image, &exception, out_picture)
              : tn_status_new(TN_INVALID, "%s is not a picture that can be read: %s", path,
                              exception.reason ? exception.reason : "it is damaged");
    DestroyImageList(image);
    DestroyExceptionInfo(&exception);
    DestroyMagick();
    free(bytes);
    return status;
}
