//! Modules and launches.

use super::*;

functions!(
    #[injection(Fails)]
    fn cuModuleLoadDataEx(
        driver: &mut Driver,
        module: *mut CUmodule,
        image: *const c_void,
        count: c_uint,
        options: *mut CUjit_option,
        values: *mut *mut c_void,
    ) -> Outcome {
        let device = driver.forbid_while_capturing().and(driver.healthy())?;
        let option = |wanted| {
            list(options, count as usize).iter().position(|&option| option == wanted).map(|nth| *values.add(nth))
        };
        let loaded =
            driver.load_module(device, &CStr::from_ptr(image.cast()).to_string_lossy()).map_err(|(code, log)| {
                let room = option(CUjit_option::CU_JIT_ERROR_LOG_BUFFER)
                    .zip(option(CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES));
                room.into_iter().for_each(|(buffer, bytes)| write_text(buffer.cast(), bytes as usize, &log));
                code
            });
        give(module, loaded? as _)
    }

    #[injection(Reports)]
    fn cuModuleUnload(driver: &mut Driver, module: CUmodule) -> Outcome {
        driver.release(|driver| {
            driver.functions.retain(|_, function| function.module != module as Handle);
            driver.modules.remove(&(module as Handle)).map(drop).ok_or(CUDA_ERROR_INVALID_HANDLE)
        })
    }

    #[injection(Fails)]
    fn cuModuleGetFunction(
        driver: &mut Driver,
        function: *mut CUfunction,
        module: CUmodule,
        name: *const c_char,
    ) -> Outcome {
        driver.healthy()?;
        give(function, driver.find_function(module as Handle, &CStr::from_ptr(name).to_string_lossy())? as _)
    }

    #[injection(Fails)]
    fn cuFuncSetAttribute(
        driver: &mut Driver,
        function: CUfunction,
        attribute: CUfunction_attribute,
        value: c_int,
    ) -> Outcome {
        require(
            attribute == CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            CUDA_ERROR_NOT_SUPPORTED,
        )?;
        require(value as u32 <= MOST_SHARED_BYTES, CUDA_ERROR_INVALID_VALUE).and(driver.healthy())?;
        driver
            .functions
            .get_mut(&(function as Handle))
            .map(|it| it.allowed_shared_bytes = value as u32)
            .ok_or(CUDA_ERROR_INVALID_HANDLE)
    }

    #[injection(Fails)]
    fn cuLaunchKernel(
        driver: &mut Driver,
        function: CUfunction,
        grid_x: c_uint,
        grid_y: c_uint,
        grid_z: c_uint,
        block_x: c_uint,
        block_y: c_uint,
        block_z: c_uint,
        shared_bytes: c_uint,
        stream: CUstream,
        arguments: *mut *mut c_void,
        extra: *mut *mut c_void,
    ) -> Outcome {
        require(extra.is_null(), CUDA_ERROR_NOT_SUPPORTED)?;
        let launch = driver.prepare_launch(
            function as Handle,
            [grid_x, grid_y, grid_z],
            [block_x, block_y, block_z],
            shared_bytes,
        )?;
        driver.enqueue(driver.own_stream(stream as Handle)?, Work::Node(launch.with_arguments(arguments)))
    }
);
