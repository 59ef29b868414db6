# The declarations of felloe.h.
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t


cdef extern from "felloe.h" nogil:
    enum:
        FL_MAX_RANK
        FL_FILESYSTEM_ABI_VERSION
        FL_TRANSPORT_ABI_VERSION

    enum:
        FL_OK
        FL_UNKNOWN
        FL_OUT_OF_RANGE

    enum:
        FL_BOOL
        FL_INT32
        FL_INT64
        FL_FLOAT32
        FL_FLOAT64

    ctypedef int32_t FL_Code
    ctypedef int32_t FL_DType
    ctypedef struct FL_Status
    ctypedef struct FL_StringList
    ctypedef struct FL_SessionOptions
    ctypedef struct FL_Context
    ctypedef struct FL_DeviceList
    ctypedef struct FL_Tensor
    ctypedef struct FL_Length
    ctypedef struct FL_Op
    ctypedef struct FL_Tape
    ctypedef struct FL_Graph
    ctypedef struct FL_Function
    ctypedef struct FL_ParallelDevice
    ctypedef struct FL_ParallelTensor
    ctypedef struct FL_File
    ctypedef struct FL_BlockCache
    struct DLManagedTensorVersioned

    ctypedef struct FL_WhileParams:
        int count
        FL_Graph* cond_graph
        FL_Tensor** cond_inputs
        FL_Graph* body_graph
        FL_Tensor** body_inputs
        FL_Tensor* cond_output
        FL_Tensor** body_outputs
        const char* name

    ctypedef struct FL_FileInfo:
        int64_t size
        uint64_t signature

    ctypedef struct FL_Filesystem:
        uint32_t abi_version
        uint32_t size
        const char* scheme
        void* state
        void (*cleanup)(void* state) noexcept
        void (*stat)(void* state, const char* uri, FL_FileInfo* info, FL_Status* status) noexcept
        void* (*open)(void* state, const char* uri, FL_Status* status) noexcept
        int64_t (*read)(void* file, int64_t offset, int64_t count, void* buffer, FL_Status* status) noexcept
        void (*close)(void* file) noexcept
        void (*write)(
            void* state, const char* uri, const void* data, int64_t count, FL_Status* status
        ) noexcept

    ctypedef struct FL_Transport:
        uint32_t abi_version
        uint32_t size
        void* state
        void* (*connect)(
            void* state, const char* address, const char* const* settings, int setting_count,
            FL_Status* status
        ) noexcept
        void (*disconnect)(void* connection) noexcept
        const char* (*device)(void* connection, int index, int64_t* memory_bytes) noexcept
        void (*upload)(
            void* connection, uint64_t tensor, int device, FL_DType dtype, const int64_t* shape, int rank,
            const void* data, int64_t size, FL_Status* status
        ) noexcept
        void (*execute)(
            void* connection, uint64_t tensor, int device, const char* op, const uint64_t* inputs,
            int input_count, const int64_t* attributes, int attribute_count, FL_Status* status
        ) noexcept
        void (*download)(
            void* connection, uint64_t tensor, void* data, int64_t size, FL_Status* status
        ) noexcept
        void (*release)(void* connection, uint64_t tensor) noexcept

    ctypedef struct FL_BlockCacheStats:
        int64_t bytes, blocks, hits, fetches

    ctypedef void (*FL_GradientFn)(
        void* state, FL_Tensor** output_gradients, int output_count, FL_Tensor** input_gradients,
        int input_count, FL_Status* status
    ) noexcept
    ctypedef FL_Function* (*FL_EngineFn)(void* state, const FL_Function* traced, FL_Status* status) noexcept
    ctypedef FL_Tensor* (*FL_ParallelTaskFn)(void* state, int index, FL_Status* status) noexcept

    const char* FL_Version()
    const char* FL_BuildInfo()
    const char* FL_CpuInstructionSet()
    int FL_ThreadCount()
    void FL_SetThreadCount(int count)
    int64_t FL_LiveTensorCount()
    FL_Status* FL_NewStatus()
    void FL_DeleteStatus(FL_Status* status)
    void FL_SetStatus(FL_Status* status, FL_Code code, const char* message)
    FL_Code FL_GetCode(const FL_Status* status)
    const char* FL_Message(const FL_Status* status)
    const char* FL_CodeName(FL_Code code)
    void FL_DeleteStringList(FL_StringList* list)
    int64_t FL_StringListCount(const FL_StringList* list)
    const char* FL_StringListAt(const FL_StringList* list, int64_t index)
    FL_SessionOptions* FL_NewSessionOptions()
    void FL_DeleteSessionOptions(FL_SessionOptions* options)
    void FL_SetTarget(FL_SessionOptions* options, const char* target, FL_Status* status)
    void FL_SetTransportOption(
        FL_SessionOptions* options, const char* name, const char* value, FL_Status* status
    )
    void FL_RegisterTransport(const FL_Transport* table, FL_Status* status)
    void FL_SetCpuDeviceCount(FL_SessionOptions* options, int count, FL_Status* status)
    void FL_SetAsynchronous(FL_SessionOptions* options, int enabled)
    void FL_SetInterruptCheck(FL_SessionOptions* options, int (*check)(void* state) noexcept, void* state)
    FL_Context* FL_NewContext(const FL_SessionOptions* options, FL_Status* status)
    void FL_DeleteContext(FL_Context* context)
    void FL_ContextLogOps(FL_Context* context, int enabled)
    FL_StringList* FL_ContextTakeOpLog(FL_Context* context, FL_Status* status)
    FL_DeviceList* FL_ContextListDevices(FL_Context* context, FL_Status* status)
    void FL_DeleteDeviceList(FL_DeviceList* list)
    int FL_DeviceListCount(const FL_DeviceList* list)
    const char* FL_DeviceListName(const FL_DeviceList* list, int index, FL_Status* status)
    const char* FL_DeviceListType(const FL_DeviceList* list, int index, FL_Status* status)
    int64_t FL_DeviceListMemoryBytes(const FL_DeviceList* list, int index, FL_Status* status)
    const char* FL_DeviceListNoGpuReason(const FL_DeviceList* list)
    FL_Tensor* FL_NewTensor(
        FL_Context* context, FL_DType dtype, const int64_t* shape, int rank, const void* data, size_t bytes,
        const char* device, FL_Status* status
    )
    FL_Tensor* FL_NewScalar(FL_DType dtype, const void* value, FL_Status* status)
    FL_Tensor* FL_RetainTensor(FL_Tensor* tensor)
    void FL_ReleaseTensor(FL_Tensor* tensor)
    FL_DType FL_TensorDType(const FL_Tensor* tensor)
    int FL_TensorRank(const FL_Tensor* tensor)
    const int64_t* FL_TensorShape(const FL_Tensor* tensor)
    int64_t FL_TensorElementCount(const FL_Tensor* tensor)
    int64_t FL_TensorByteCount(const FL_Tensor* tensor)
    const char* FL_TensorDevice(const FL_Tensor* tensor)
    int FL_TensorIsSymbolic(const FL_Tensor* tensor)
    int FL_TensorIsDeferred(const FL_Tensor* tensor)
    int FL_TensorIsWatched(const FL_Tensor* tensor)
    int FL_TensorsShareMemory(const FL_Tensor* a, const FL_Tensor* b)
    void FL_TensorStatus(FL_Tensor* tensor, FL_Status* status)
    void FL_TensorRead(FL_Tensor* tensor, void* data, size_t bytes, FL_Status* status)
    void FL_TensorReadElement(FL_Tensor* tensor, const int64_t* position, void* data, FL_Status* status)
    FL_Tensor* FL_TensorToDevice(
        FL_Context* context, FL_Tensor* tensor, const char* device, FL_Status* status
    )
    FL_Tensor* FL_TensorFromDLPack(DLManagedTensorVersioned* source, FL_Status* status)
    DLManagedTensorVersioned* FL_TensorToDLPack(FL_Tensor* tensor, FL_Status* status)
    void FL_TensorDLPackDevice(const FL_Tensor* tensor, int32_t* type, int32_t* number)
    int FL_OpCount()
    const FL_Op* FL_OpAt(int index)
    const FL_Op* FL_FindOp(const char* name, FL_Status* status)
    const char* FL_OpName(const FL_Op* op)
    const char* FL_OpFamily(const FL_Op* op)
    const char* FL_OpNoGradientReason(const FL_Op* op)
    int FL_OpInputCount(const FL_Op* op)
    FL_Tensor* FL_Execute(
        FL_Context* context, const FL_Op* op, FL_Tensor** inputs, int input_count,
        const int64_t* attributes, int attribute_count, FL_Status* status
    )
    FL_Tape* FL_NewTape(int persistent, FL_Status* status)
    void FL_DeleteTape(FL_Tape* tape)
    void FL_TapeBegin(FL_Tape* tape, FL_Status* status)
    void FL_TapeEnd(FL_Tape* tape, FL_Status* status)
    void FL_TapeWatch(FL_Tape* tape, FL_Tensor* tensor, FL_Status* status)
    int64_t FL_TapeOpCount(FL_Tape* tape, FL_Status* status)
    void FL_TapeGradient(
        FL_Context* context, FL_Tape* tape, FL_Tensor** targets, FL_Tensor** seeds, int target_count,
        FL_Tensor** sources, int source_count, FL_Tensor** gradients, FL_Status* status
    )
    void FL_CustomGradient(
        FL_Context* context, FL_Tensor** inputs, int input_count, FL_Tensor** outputs, int output_count,
        FL_GradientFn gradient, void* state, void (*free_state)(void* state) noexcept, FL_Tensor** results,
        FL_Status* status
    )
    FL_Graph* FL_NewGraph(FL_Context* context, const char* engine, FL_Status* status)
    void FL_DeleteGraph(FL_Graph* graph)
    FL_Length* FL_GraphFreeAxis(FL_Graph* graph, const char* name, int64_t example, FL_Status* status)
    FL_Length* FL_NewLength(int64_t value, FL_Status* status)
    FL_Length* FL_NewRealLength(double value, FL_Status* status)
    void FL_DeleteLength(FL_Length* length)
    FL_Length* FL_LengthCompute(const char* op, const FL_Length* a, const FL_Length* b, FL_Status* status)
    int FL_LengthIsFixed(const FL_Length* length)
    int FL_LengthExample(const FL_Length* length, int64_t* integer, double* real)
    int FL_LengthDecide(const FL_Length* length, FL_Status* status)
    char* FL_LengthDescribe(const FL_Length* length, FL_Status* status)
    FL_Tensor* FL_LengthToTensor(FL_Graph* graph, const FL_Length* length, FL_DType dtype, FL_Status* status)
    int FL_TensorHasFreeAxes(const FL_Tensor* tensor)
    FL_Length* FL_TensorLength(const FL_Tensor* tensor, int axis, FL_Status* status)
    FL_Tensor* FL_GraphInputWithLengths(
        FL_Graph* graph, FL_DType dtype, const FL_Length** shape, int rank, const char* device,
        FL_Status* status
    )
    FL_Tensor* FL_ExecuteWithLengths(
        FL_Context* context, const FL_Op* op, FL_Tensor** inputs, int input_count,
        const FL_Length** attributes, int attribute_count, FL_Status* status
    )
    void FL_GraphEnter(FL_Graph* graph, FL_Status* status)
    void FL_GraphExit(FL_Graph* graph, FL_Status* status)
    FL_Graph* FL_CurrentGraph()
    int64_t FL_GraphOpCount(const FL_Graph* graph)
    FL_Function* FL_GraphFinish(FL_Graph* graph, FL_Tensor** outputs, int output_count, FL_Status* status)
    FL_WhileParams* FL_NewWhile(FL_Graph* graph, FL_Tensor** inputs, int count, FL_Status* status)
    void FL_FinishWhile(FL_WhileParams* params, FL_Tensor** outputs, FL_Status* status)
    void FL_AbortWhile(FL_WhileParams* params)
    FL_Function* FL_CopyFunction(const FL_Function* function, FL_Status* status)
    void FL_DeleteFunction(FL_Function* function)
    int FL_FunctionInputCount(const FL_Function* function)
    int FL_FunctionOutputCount(const FL_Function* function)
    int FL_FunctionInput(
        const FL_Function* function, int index, FL_DType* dtype, int64_t* shape, const char** device,
        FL_Status* status
    )
    const char* FL_FunctionInputName(const FL_Function* function, int index)
    FL_Function* FL_FunctionWithInputNames(
        const FL_Function* function, const char** names, int count, FL_Status* status
    )
    const char* FL_FunctionOutputName(const FL_Function* function, int index)
    FL_Function* FL_FunctionWithOutputNames(
        const FL_Function* function, const char** names, int count, FL_Status* status
    )
    const char* FL_FunctionAxisName(const FL_Function* function, int index, int axis)
    FL_StringList* FL_FunctionConditions(const FL_Function* function, FL_Status* status)
    FL_Function* FL_FunctionWithState(
        const FL_Function* function, const char** names, FL_Tensor** values, int count, FL_Status* status
    )
    FL_StringList* FL_FunctionStateNames(const FL_Function* function, FL_Status* status)
    FL_Tensor* FL_FunctionGetState(const FL_Function* function, const char* name, FL_Status* status)
    void FL_FunctionSetState(FL_Function* function, const char* name, FL_Tensor* value, FL_Status* status)
    int FL_FunctionCaptures(const FL_Function* function, const FL_Tensor* tensor)
    FL_StringList* FL_FunctionOps(const FL_Function* function, FL_Status* status)
    void FL_FunctionCall(
        FL_Context* context, const FL_Function* function, FL_Tensor** inputs, int input_count,
        FL_Tensor** outputs, int output_count, FL_Status* status
    )
    void* FL_FunctionSerialize(const FL_Function* function, size_t* size, FL_Status* status)
    void FL_Free(void* bytes)
    FL_Function* FL_FunctionParse(
        FL_Context* context, const void* bytes, size_t size, const char* device, FL_Status* status
    )
    void FL_FunctionSave(const FL_Function* function, const char* uri, FL_Status* status)
    FL_Function* FL_FunctionLoad(FL_Context* context, const char* uri, const char* device, FL_Status* status)
    void FL_RegisterEngine(const char* name, FL_EngineFn compile, void* state, FL_Status* status)
    FL_StringList* FL_EngineNames(FL_Status* status)
    FL_ParallelDevice* FL_NewParallelDevice(
        FL_Context* context, const char** devices, int count, FL_Status* status
    )
    void FL_DeleteParallelDevice(FL_ParallelDevice* device)
    const char* FL_ParallelDeviceName(const FL_ParallelDevice* device, int index)
    FL_ParallelTensor* FL_ParallelPack(
        FL_ParallelDevice* device, FL_Tensor** components, int count, FL_Status* status
    )
    void FL_ParallelUnpack(
        const FL_ParallelTensor* tensor, FL_Tensor** components, int count, FL_Status* status
    )
    void FL_DeleteParallelTensor(FL_ParallelTensor* tensor)
    FL_ParallelTensor* FL_ParallelAllReduceSum(
        FL_ParallelDevice* device, const FL_ParallelTensor* tensor, FL_Status* status
    )
    void FL_ParallelStartOp(
        FL_ParallelDevice* device, const FL_Op* op, const FL_ParallelTensor** inputs, int input_count,
        const int64_t* attributes, int attribute_count, FL_Status* status
    )
    void FL_ParallelStart(FL_ParallelDevice* device, FL_ParallelTaskFn task, void* state, FL_Status* status)
    FL_ParallelTensor* FL_ParallelJoin(FL_ParallelDevice* device, FL_Status* status)
    int FL_IsCancelled()
    const FL_Filesystem* FL_InitFilesystemPlugin(FL_Status* status)
    void FL_RegisterFilesystem(const FL_Filesystem* table, FL_Status* status)
    void FL_LoadFilesystemPlugin(const char* path, FL_Status* status)
    void FL_UnregisterFilesystem(const char* scheme, FL_Status* status)
    FL_StringList* FL_FilesystemSchemes(FL_Status* status)
    void FL_StatFile(const char* uri, FL_FileInfo* info, FL_Status* status)
    FL_File* FL_OpenFile(const char* uri, FL_Status* status)
    void FL_CloseFile(FL_File* file)
    int64_t FL_FileRead(FL_File* file, int64_t offset, int64_t count, void* buffer, FL_Status* status)
    void FL_WriteFile(const char* uri, const void* data, int64_t count, FL_Status* status)
    FL_Tensor* FL_LoadNpy(FL_Context* context, const char* uri, const char* device, FL_Status* status)
    void FL_SaveNpy(FL_Tensor* tensor, const char* uri, FL_Status* status)
    FL_BlockCache* FL_NewBlockCache(
        const char* scheme, int64_t block_size, int64_t max_bytes, double max_staleness,
        double (*clock)(void* state) noexcept, void* clock_state, FL_Status* status
    )
    void FL_DeleteBlockCache(FL_BlockCache* cache)
    void FL_BlockCacheGetStats(const FL_BlockCache* cache, FL_BlockCacheStats* stats)
