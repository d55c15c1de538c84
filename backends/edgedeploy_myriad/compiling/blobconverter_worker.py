"""Calls the blobconverter client, which sets no timeout and prints its errors, in a process of its own."""

import tempfile
from typing import Any, Dict, List, Optional

import blobconverter
import requests


def convert(onnx: str, folder: str, url: Optional[str], shaves: int, flags: List[str], zoo_type: str) -> Dict[str, Any]:
    """Returns the path of a zip with the blob and its IR, or what went wrong."""
    tempfile.tempdir = folder  # the client leaves its config file behind
    blobconverter.set_defaults(output_dir=folder, silent=True)
    try:
        archive = blobconverter.from_onnx(
            onnx,
            url=url,
            version="2022.1",
            shaves=shaves,
            data_type="FP16",
            optimizer_params=[],  # the default subtracts 127.5 and divides by 255
            compile_params=flags,  # the default makes every input U8
            zoo_type=zoo_type,
            use_cache=False,  # the cache returns any blob that had the same file name
            download_ir=True,  # otherwise a fixed bucket is asked first, whatever the URL
        )
    except requests.RequestException as error:
        if error.response is None:
            return {"status": None, "text": str(error)}
        return {"status": error.response.status_code, "text": error.response.text}
    return {"archive": str(archive)}
