//! The devices of a model's stages, and their spelling.

use std::fmt;
use std::str::FromStr;

use furcate_core::{Error, Result};

use crate::device::Device;

/// Where one stage of a model runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StagePlace {
    /// Its device.
    pub device: Device,
    /// How many layers it has. By default, as many as suit the device's free memory.
    pub layers: Option<usize>,
}

/// One device, or a device for each stage: `cuda:0,cuda:1,cpu`, or with their layers `cuda=30,cpu`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement(Vec<StagePlace>);

impl Placement {
    /// In the order of the layers. There is at least one.
    pub fn stages(&self) -> &[StagePlace] {
        &self.0
    }

    /// The first stage's device.
    pub fn first(&self) -> Device {
        self.0[0].device
    }
}

impl Default for Placement {
    fn default() -> Self {
        Device::default().into()
    }
}

impl From<Device> for StagePlace {
    fn from(device: Device) -> Self {
        let layers = None;
        Self { device, layers }
    }
}

impl From<Device> for Placement {
    fn from(device: Device) -> Self {
        Self(vec![device.into()])
    }
}

impl FromStr for Placement {
    type Err = Error;

    fn from_str(list: &str) -> Result<Self> {
        let stages = list.split(',').map(|stage| parse_stage(stage.trim()));
        let stages: Vec<StagePlace> = stages.collect::<Result<_>>()?;
        if let [
            StagePlace {
                layers: Some(_), ..
            },
        ] = stages[..]
        {
            let message = "one device has all layers; name the others too, as in cuda=30,cpu";
            return Err(Error::input(message));
        }
        Ok(Self(stages))
    }
}

fn parse_stage(stage: &str) -> Result<StagePlace> {
    let Some((device, layers)) = stage.split_once('=') else {
        return Ok(stage.parse::<Device>()?.into());
    };
    match layers.parse() {
        Ok(layers @ 1..) => Ok(StagePlace {
            device: device.parse()?,
            layers: Some(layers),
        }),
        _ => Err(Error::input(format!("{layers:?} is no number of layers"))),
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spell = |stage: &StagePlace| match stage.layers {
            Some(layers) => format!("{}={layers}", stage.device),
            None => stage.device.to_string(),
        };
        f.write_str(&Vec::from_iter(self.0.iter().map(spell)).join(","))
    }
}
