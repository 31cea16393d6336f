//! DLPack layouts, conversion and element names.

use spinal::dlpack::{DLDataType, DLDevice, DLTensor};
use spinal::{DType, Instance, Mapping, Status, Tensor};

use crate::probe::*;

fn descriptor(data: *mut u8, dtype: DType, shape: &[i64], strides: Option<&[i64]>) -> DLTensor {
    DLTensor {
        data: data.cast(),
        device: DLDevice::CPU,
        ndim: shape.len() as i32,
        dtype: dtype.into(),
        shape: shape.as_ptr().cast_mut(),
        strides: strides.map_or(std::ptr::null_mut(), |strides| strides.as_ptr().cast_mut()),
        byte_offset: 0,
    }
}

fn read_into(robot: &mut Instance, output: usize, tensor: DLTensor, convert: bool) -> Result<(), (Status, String)> {
    // SAFETY: each caller's buffer holds all that a descriptor which passes the checks can reach.
    let mut tensor = unsafe { Tensor::from_dlpack(&tensor) }.map_err(|error| (error.status(), error.to_string()))?;
    robot.read_tensor(output, &mut tensor, convert).map_err(|status| (status, robot.message().into()))
}

#[test]
fn any_layout_is_written_exactly_where_it_says() {
    let mut robot = instance(&plain());
    tick(&mut robot, [10.0, 20.0, 30.0]).unwrap();
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..500 {
        let (dtype, size) = [(DType::F32, 4), (DType::F64, 8), (DType::I16, 2)][random.usize(..3)];
        let step = random.i64(1..3);
        let [row, column] = if random.bool() { [3 * step + random.i64(0..3), step] } else { [step, 4 * step] }
            .map(|stride| if random.bool() { stride } else { -stride });
        let (mut shape, mut strides) = (vec![4, 3], vec![row, column]);
        for _ in 0..random.usize(..3) {
            let place = random.usize(..=shape.len());
            shape.insert(place, 1);
            strides.insert(place, random.i64(..));
        }
        let (mut bytes, offset) = ([0u8; 1024], 512 + random.i64(0..8));
        let tensor =
            DLTensor { byte_offset: offset as u64, ..descriptor(bytes.as_mut_ptr(), dtype, &shape, Some(&strides)) };
        read_into(&mut robot, CHUNK, tensor, dtype != DType::F32).unwrap();

        let mut expected = [0u8; 1024];
        for (k, joint) in (0..4).flat_map(|k| (0..3).map(move |joint| (k, joint))) {
            let value = 10 * (joint + 1) + k;
            let element =
                [&(value as i16).to_ne_bytes()[..], &(value as f32).to_ne_bytes(), &(value as f64).to_ne_bytes()]
                    [size / 4]
                    .to_vec();
            expected[(offset + (k * row + joint * column) * size as i64) as usize..][..size].copy_from_slice(&element);
        }
        assert_eq!(bytes, expected, "{dtype} {shape:?} {strides:?}");
    }
}

#[test]
fn lanes_are_a_last_axis_and_an_input_may_repeat_an_element() {
    let mut robot = instance(&plain());
    let repeated = descriptor(std::ptr::from_ref(&7f32).cast_mut().cast(), DType::F32, &[3], Some(&[0]));
    // SAFETY: the descriptor reaches one value, which is only read.
    robot.write_tensor(POSITION, &unsafe { Tensor::from_dlpack(&repeated) }.unwrap(), false).unwrap();
    robot.step().unwrap();
    let mut values = [0f32; 24];
    let tensor = descriptor(values.as_mut_ptr().cast(), DType::F32, &[4], Some(&[2]));
    read_into(&mut robot, CHUNK, DLTensor { dtype: DLDataType { lanes: 3, ..tensor.dtype }, ..tensor }, false).unwrap();
    assert_eq!(values[..9], [7.0, 7.0, 7.0, 0.0, 0.0, 0.0, 8.0, 8.0, 8.0]);
}

#[test]
fn a_bad_descriptor_is_refused_with_its_cause() {
    let mut robot = instance(&plain());
    tick(&mut robot, [1.0; 3]).unwrap();
    let mut values = [0f64; 12];
    let data = values.as_mut_ptr().cast();
    let good = descriptor(data, DType::F32, &[4, 3], None);
    let (mismatch, invalid) = (Status::TensorMismatch, Status::InvalidArgument);
    for (tensor, status, text) in [
        (descriptor(data, DType::F64, &[4, 3], None), mismatch, "is float32, but the tensor is float64"),
        (descriptor(data, DType::F32, &[3, 4], None), mismatch, "takes shape [4, 3], but the tensor has [3, 4]"),
        (descriptor(data, DType::F32, &[12], None), mismatch, "takes shape [4, 3]"),
        (descriptor(data, DType::F32, &[4, 3], Some(&[2, 1])), mismatch, "overlap"),
        (descriptor(data, DType::F32, &[4, 3], Some(&[i64::MIN, 1])), invalid, "past all memory"),
        (descriptor(data, DType::F32, &[i64::MAX, 3], None), invalid, "larger than memory"),
        (descriptor(data, DType::F32, &[-4, 3], None), invalid, "negative"),
        (DLTensor { byte_offset: u64::MAX, ..good }, invalid, "past all memory"),
        (DLTensor { data: std::ptr::null_mut(), ..good }, invalid, "data is null"),
        (DLTensor { shape: std::ptr::null_mut(), ..good }, invalid, "shape is null"),
        (DLTensor { ndim: -1, ..good }, invalid, "ndim is -1"),
        (DLTensor { dtype: DLDataType { code: 5, bits: 64, lanes: 1 }, ..good }, mismatch, "code: 5"),
        (DLTensor { dtype: DLDataType { lanes: 0, ..good.dtype }, ..good }, mismatch, "lanes: 0"),
        (DLTensor { device: DLDevice { device_type: 7, device_id: 0 }, ..good }, mismatch, "device type 7"),
    ] {
        let (got, message) = read_into(&mut robot, CHUNK, tensor, false).unwrap_err();
        assert_says(&message, text);
        assert_eq!(got, status, "{message}");
    }
    assert_eq!(values, [0.0; 12]);
    assert_eq!(robot.write(POSITION, &[1f32; 4]), Err(mismatch));
    assert_eq!(robot.write(9, &[1f32]), Err(invalid));
    assert_eq!(robot.read_tensor(TARGET, &mut Tensor::new(&[0f32; 3], &[3]).unwrap(), false), Err(invalid));
    assert_eq!(Tensor::new(&[0f32; 3], &[4]).unwrap_err().status(), mismatch);
}

#[test]
fn a_robot_of_doubles_binds_by_its_own_names() {
    let pipeline = plain();
    let mut robot = instance(&pipeline);
    let mapping = Mapping::new().names(["ankle", "neck", "hip", "knee"]).convert(true);
    let (joints, mut chunk) = ([30.0, f64::NAN, 10.0, 20.0], [-1f64; 16]);
    let input = Tensor::new(&joints, &[4]).unwrap();
    // SAFETY: both arrays outlive the tick.
    unsafe {
        let error = robot.bind_input(0, POSITION, &input, &mapping.clone().convert(false)).unwrap_err();
        assert_says(error, "ask for conversion");
        let error =
            robot.bind_input(0, POSITION, &input, &mapping.clone().names(["a", "b", "hip", "knee"])).unwrap_err();
        assert_says(error, r#"input 'probe/position': the names given lack ["ankle"]"#);
        robot.bind_input(0, POSITION, &input, &mapping).unwrap();
        robot.bind_output(0, CHUNK, &Tensor::new_mut(&mut chunk, &[4, 4]).unwrap(), &mapping).unwrap();
    }
    robot.step().unwrap();
    assert_eq!(read(&mut robot, TARGET), [10.0, 20.0, 30.0]);
    assert_eq!(chunk[8..], [32.0, -1.0, 12.0, 22.0, 33.0, -1.0, 13.0, 23.0]);
    assert_eq!(mapping.driven(&pipeline.outputs()[CHUNK]).unwrap(), [true, false, true, true]);
}

#[test]
fn a_double_too_large_for_its_port_is_caught_by_the_guard() {
    let mut robot = instance(&plain());
    robot.write_tensor(POSITION, &Tensor::new(&[0.0, 1e300, 0.0], &[3]).unwrap(), true).unwrap();
    assert_eq!(robot.step(), Err(Status::NonFinite));
}
