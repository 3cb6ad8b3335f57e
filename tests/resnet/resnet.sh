#!/usr/bin/env bash
# The resnet example on narrow models with random weights. The models and pictures in data/ are
# those of examples/check_resnet.py, and each expected.txt has what timm and Pillow give for them.
# shellcheck source=tests/support/command.bash
. "$TENON_SOURCE_DIR/tests/support/command.bash"
cp -R "$TENON_SOURCE_DIR/tests/resnet/data/." .
chmod -R u+w .

resnet() {
    "$TENON_BUILD_DIR/examples/resnet/resnet" "$@"
}

# The last digit of a percentage may round the other way.
for model in resnet18 resnet26d; do
    mapfile -t pictures < <(grep -v % $model/expected.txt)
    resnet --model $model --top 3 "${pictures[@]}" >got.txt
    paste got.txt $model/expected.txt | awk '
        /%/ ? ($1 - $4) ^ 2 > 0.015 ^ 2 || $3 != $6 : $1 != $2 { print "differs: " $0; wrong = 1 }
        END { exit wrong }'
done

printf '\xEF\xBB\xBF' >labels.txt
printf 'the name %d\r\n' {0..9} >>labels.txt
expect 0 "class 0: the name 0" resnet --model resnet18 --labels labels.txt --top 99 plain.jpg
[[ $(grep -c 'class \(.\): the name \1$' output) == 10 ]]
echo 'one more' >>labels.txt
expect 1 "has 11 lines, but the model has 10" resnet --model resnet18 --labels labels.txt plain.jpg
expect 0 "a run on" resnet --model resnet18 --repeat 2 --logits logits.npy plain.jpg grey.jpg
grep -qaE '\(2, 10,? ?\)' logits.npy

# Stray bytes between a JPEG's parts lose nothing.
{ head -c 20 plain.jpg && printf '\1\2\3' && tail -c +21 plain.jpg; } >stray.jpg
expect 0 "$(resnet --model resnet18 --top 1 plain.jpg | tail -1)" resnet --model resnet18 stray.jpg

head -c 1500 stray.jpg >short.jpg
head -c 1500 alpha.png >short.png
: >empty.png
for bad in short.jpg short.png empty.png labels.txt; do
    expect 1 "$bad is not a picture" resnet --model resnet18 $bad
done
expect 1 "cannot open absent.png" resnet --model resnet18 absent.png
expect 2 "usage" resnet plain.jpg
expect 2 "--top takes a positive integer" resnet --model resnet18 --top 0 plain.jpg

# refused TEXT SED-SCRIPT: resnet26d with that change to its config.json.
refused() {
    mkdir -p changed
    cp resnet26d/model.safetensors changed
    sed "$2" resnet26d/config.json >changed/config.json
    expect 1 "$1" resnet --model changed plain.jpg
}
refused '"architecture" is "seresnet26d", but must be one of' 's/resnet26d/seresnet26d/'
refused 'layer1.2.conv1.weight' 's/resnet26d/resnet50d/'
refused '"model_args"' 's/^{/{"model_args": {"act_layer": "silu"}, /'
refused '"global_pool"' 's/^{/{"global_pool": "max", /'
refused '"crop_mode" is "border"' 's/squash/border/'
refused '"interpolation" is "lanczos"' 's/bilinear/lanczos/'
refused '"input_size"' 's/50, 50/50, 60/'
