"""Portfolios and covariances that borrow from other histories. See docs/studies/transfer.md."""

from quantgen.models.transfer.experiments import transfer_study
from quantgen.models.transfer.forecasts import TransferCovariance
from quantgen.models.transfer.model import TransferPortfolio
from quantgen.models.transfer.risk import transfer_risk
from quantgen.models.transfer.walk import covariance_study

__all__ = ["TransferCovariance", "TransferPortfolio", "covariance_study", "transfer_risk", "transfer_study"]
