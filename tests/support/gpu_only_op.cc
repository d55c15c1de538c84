// An op library whose one op, Stretch, has a kernel only for the GPU.
#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"

static bool const registered = [] {
    TF_Status* status = TF_NewStatus();
    TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder("Stretch");
    TF_OpDefinitionBuilderAddInput(op, "x: float");
    TF_OpDefinitionBuilderAddOutput(op, "y: float");
    TF_OpDefinitionBuilderAddAttr(op, "times: int");
    TF_OpDefinitionBuilderAddAttr(op, "gain: float = 0.5");
    TF_OpDefinitionBuilderSetShapeInferenceFunction(op, TF_ShapeInferenceContextSetUnknownShape);
    TF_RegisterOpDefinition(op, status);
    auto const compute = [](void*, TF_OpKernelContext*) {};
    TF_RegisterKernelBuilder("Stretch", TF_NewKernelBuilder("Stretch", "GPU", nullptr, compute, nullptr), status);
    return true;
}();
