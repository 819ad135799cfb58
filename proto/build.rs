fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut config = tonic_prost_build::Config::new();
    config.protoc_executable(protoc_bin_vendored::protoc_bin_path()?);
    // `GET /status` passes them on as they are.
    config.type_attribute("reprise.v1.Figures", "#[derive(serde::Serialize, serde::Deserialize)]");
    tonic_prost_build::configure().compile_with_config(config, &["worker.proto"], &["."])?;
    Ok(())
}
