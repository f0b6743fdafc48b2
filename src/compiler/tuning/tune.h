/* Searching for faster schedules on the device itself. */
#ifndef COMPILER_TUNING_TUNE_H
#define COMPILER_TUNING_TUNE_H

#include "codegen/codegen.h"
#include "compiler/tuning/records.h"

/* Spends the options' tune_seconds on the records of the program's layers. The program is ready for
 * code generation, and stays as it is. Nothing is left on the device. A failure is only a notice,
 * since the program may do well without tuning. */
void tune(const Program *program, TuningRecords *records, const CodegenOptions *codegen,
          const pf_options *options);

#endif
