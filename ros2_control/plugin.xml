<library path="spinal_controller">
  <class name="spinal_controller/SpinalController" type="spinal_controller::SpinalController"
         base_class_type="controller_interface::ControllerInterface">
    <description>Runs a robot's file, or one pipeline, in Spinal's fixed-latency loop.</description>
  </class>
</library>
